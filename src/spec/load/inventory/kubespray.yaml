# What kubespray's roles define, for an inventory's templates to refer to.
# These never become settings by themselves.
audit_log_hostpath: /var/log/kubernetes/audit
audit_log_path: /var/log/audit/kube-apiserver-audit.log
bin_dir: /usr/local/bin
cluster_name: cluster.local
dns_domain: "{{ cluster_name }}"
docker_image_repo: docker.io
ipv4_stack: true
ipv6_stack: "{{ enable_dual_stack_networks | default(false) }}"
kube_apiserver_port: 6443
kube_config_dir: /etc/kubernetes
kube_image_repo: registry.k8s.io
kube_network_node_prefix_ipv6: 120
kube_network_plugin: calico
kube_pods_subnet: 10.233.64.0/18
kube_pods_subnet_ipv6: fd85:ee78:d8a6:8607::1:0/112
kube_pods_subnets: >-
  {{ [kube_pods_subnet if ipv4_stack | bool else none,
  kube_pods_subnet_ipv6 if ipv6_stack | bool else none] | select | join(',') }}
kube_service_addresses: 10.233.0.0/18
kube_service_addresses_ipv6: fd85:ee78:d8a6:8607::1000/116
kube_service_subnets: >-
  {{ [kube_service_addresses if ipv4_stack | bool else none,
  kube_service_addresses_ipv6 if ipv6_stack | bool else none] | select | join(',') }}
nginx_image_repo: "{{ docker_image_repo }}/library/nginx"
ntp_servers: [0.pool.ntp.org, 1.pool.ntp.org, 2.pool.ntp.org, 3.pool.ntp.org]
pod_infra_image_repo: "{{ kube_image_repo }}/pause"
