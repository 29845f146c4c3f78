# A cluster with storage, metrics and a load balancer. It needs `helm` on the PATH.
apiVersion: nodebake/v1
engine: auto
kubernetes: {version: v1.34.3}
cluster:
  addons:
    # Volumes in a folder of the node, for claims with `storageClassName: local-path`.
    - url: https://raw.githubusercontent.com/rancher/local-path-provisioner/v0.0.32/deploy/local-path-storage.yaml
    # For `kubectl top` and autoscaling. metrics-server trusts the kubelets, because the cluster's CA signed their certificates.
    - chart: metrics-server
      repository: https://kubernetes-sigs.github.io/metrics-server
      version: 3.13.0
    # Addresses for Services of the type LoadBalancer.
    - chart: metallb
      repository: https://metallb.github.io/metallb
      version: 0.15.2
      namespace: metallb-system
      values: {speaker: {frr: {enabled: false}}}
    - addresses.yaml
artifacts:
  download: [addons]
  # The provisioner starts this image for each volume.
  pull: [docker.io/library/busybox:latest]
nodes:
  cp1: {roles: [control-plane], address: 10.77.0.11}
  w1: {roles: [worker], address: 10.77.0.21}
  w2: {roles: [worker], address: 10.77.0.22}
