# The templates in this folder use this spec. It has generic workers, which hold no secret and join with kubeadm.
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
  bootstrap: kubeadm
nodes:
  pool:
    roles: [worker]
  win:
    roles: [worker]
    os: windows
    runtime: containerd
