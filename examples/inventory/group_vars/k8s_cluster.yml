kube_version: 1.34.3
cluster_name: edge.example.org
kube_service_addresses: 10.96.0.0/16
kube_pods_subnet: 10.244.0.0/16
kube_proxy_mode: ipvs
kubelet_max_pods: 200
