# What Cluster API expects of a booted image, by the facts that image-builder's own checks hold.
# Packages that nothing on a node runs, such as jq and auditd, are not demanded.
command:
  kubeadm: {exec: kubeadm version --output short, exit-status: 0, stdout: [v1.34.], timeout: 120000}
  kubelet: {exec: kubelet --version, exit-status: 0, stdout: [v1.34.], timeout: 120000}
  kubectl: {exec: kubectl version --client, exit-status: 0, stdout: [v1.34.], timeout: 120000}
  containerd: {exec: containerd --version, exit-status: 0, stdout: ['/ 2\.\d+\./'], timeout: 120000}
  plugins: {exec: /opt/cni/bin/host-device 2>&1, exit-status: 0, stdout: [CNI host-device plugin], timeout: 120000}
  images:
    exec: ctr --namespace k8s.io images list --quiet
    exit-status: 0
    stdout: ["coredns:", "etcd:", "kube-apiserver:", "kube-controller-manager:", "kube-proxy:", "kube-scheduler:", "pause:"]
    timeout: 120000
  no swap: {exec: "test $(wc -l </proc/swaps) = 1", exit-status: 0, timeout: 120000}
  modules: {exec: test -d /sys/module/overlay -a -d /sys/module/br_netfilter, exit-status: 0, timeout: 120000}
file:
  /etc/kubernetes-version: {exists: true, contents: [v1.34.]}
  /etc/crictl.yaml: {exists: true, contents: [containerd.sock]}
  /etc/containerd/config.toml: {exists: true, contents: [SystemdCgroup = true]}
  /home/builder: {exists: false}
kernel-param:
  net.bridge.bridge-nf-call-iptables: {value: "1"}
  net.bridge.bridge-nf-call-ip6tables: {value: "1"}
  net.ipv4.ip_forward: {value: "1"}
  net.ipv6.conf.all.forwarding: {value: "1"}
  net.ipv6.conf.all.disable_ipv6: {value: "0"}
  vm.overcommit_memory: {value: "1"}
  kernel.panic: {value: "10"}
  kernel.panic_on_oops: {value: "1"}
package:
  cloud-init: {installed: true}
  cloud-guest-utils: {installed: true}
  qemu-guest-agent: {installed: true}
  ca-certificates: {installed: true}
  ntp: {installed: false}
service:
  containerd: {enabled: true, running: true}
  kubelet: {enabled: true, running: true}
  systemd-timesyncd: {enabled: true, running: true}
  apt-daily.timer: {enabled: false, running: false}
  apt-daily-upgrade.timer: {enabled: false, running: false}
