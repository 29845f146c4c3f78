node_taints: ["gpu=true:NoSchedule"]
kubelet_max_pods: 50
