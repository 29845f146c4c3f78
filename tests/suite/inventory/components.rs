//! The real components accept every flag and field that a variable becomes.

use super::project;
use crate::support::lab;
use crate::versions::judge::judge;
use crate::versions::launch::Launch;

const VARS: &str = "
kube_log_level: 2
kube_feature_gates: [RotateKubeletServerCertificate=true]
kubelet_feature_gates: '{{ kube_feature_gates }}'
kube_proxy_feature_gates: '{{ kube_feature_gates }}'
kube_apiserver_feature_gates: '{{ kube_feature_gates }}'
kube_controller_feature_gates: '{{ kube_feature_gates }}'
kube_scheduler_feature_gates: '{{ kube_feature_gates }}'
cloud_provider: external
kubelet_bind_address: '{{ ip }}'
kubelet_max_pods: '200'
kubelet_pod_pids_limit: -1
kubelet_fail_swap_on: 'no'
kubelet_fail_cgroup_v1: false
kubelet_status_update_frequency: 10s
kubelet_logfiles_max_nr: 5
kubelet_logfiles_max_size: 10Mi
kubelet_custom_flags: ['--node-status-max-images 10']
kube_read_only_port: 0
kube_resolv_conf: /etc/resolv.conf
kube_cpu_reserved: 1
kube_memory_reserved: 256Mi
kube_ephemeral_storage_reserved: 500Mi
kube_pid_reserved: 1000
system_cpu_reserved: 0.5
system_memory_reserved: 512Mi
system_ephemeral_storage_reserved: 500Mi
system_pid_reserved: 1000
eviction_hard: {memory.available: 100Mi, nodefs.inodesFree: 1000}
kube_proxy_mode: ipvs
kube_proxy_masquerade_all: true
kube_proxy_scheduler: lc
kube_proxy_strict_arp: true
kube_proxy_metrics_bind_address: 127.0.0.1:10249
kube_proxy_nodeport_addresses: 10.0.0.0/8
authorization_modes: [Node, RBAC]
kubelet_preferred_address_types: InternalIP,Hostname
kube_apiserver_enable_admission_plugins: [AlwaysPullImages]
kube_apiserver_disable_admission_plugins: [DefaultStorageClass]
event_ttl_duration: 1h0m0s
kube_controller_node_monitor_grace_period: 40s
kube_controller_node_monitor_period: 5s
kube_kubeadm_scheduler_extra_args: {profiling: False}
";

#[test(needs = [Lab("kubernetes/1.34"), Tool("unshare"), Tool("ip")])]
fn the_real_components_accept_what_variables_become() {
    let hosts = format!(
        "[kube_control_plane]\ncp1 ip=10.0.0.1 kube_version={}",
        lab::version("1.34")
    );
    let project = project(&[("hosts", &hosts), ("group_vars/all.yml", VARS)]);
    let outcome = project.run(&[
        "render",
        "--skip-tags",
        "artifacts",
        "-i",
        "hosts",
        "-o",
        "out",
    ]);
    assert!(
        outcome.code == Some(0) && !outcome.stderr.contains("ignored"),
        "{outcome}"
    );
    let launches = Launch::all(&project.path("out"));
    assert_eq!(launches.len(), 5);
    for launch in launches {
        judge("1.34", &launch).unwrap_or_else(|output| panic!("{}: {output}", launch.component));
    }
}
