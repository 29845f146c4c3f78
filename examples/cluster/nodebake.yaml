# Three control-plane nodes, an addressed worker, and one image for any number of further workers.
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
cluster:
  name: edge
  serviceSubnet: [10.233.0.0/18, "fd00:233::/112"]
  podSubnet: [10.233.64.0/18, "fd00:234::/56"]
defaults:
  kubelet:
    config: {maxPods: 200}
nodes:
  cp1: {roles: [control-plane], address: [10.77.0.11, "fd00:77::11"]}
  cp2: {roles: [control-plane], address: [10.77.0.12, "fd00:77::12"]}
  cp3: {roles: [control-plane], address: [10.77.0.13, "fd00:77::13"]}
  w1:
    roles: [worker]
    address: [10.77.0.21, "fd00:77::21"]
    network:
      interface: eth0
      addresses: [10.77.0.21/24, "fd00:77::21/64"]
      gateway: 10.77.0.1
    files:
      - {path: /etc/motd, content: "edge node\n"}
  pool:
    roles: [worker]
    # cloud-init writes the output of `nodebake token show` here, so the image holds no secret.
    tokenFile: /etc/kubernetes/token
