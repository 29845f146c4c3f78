# The settings that all clusters share. Each file in sites/ extends this one. See docs/many-clusters.md.
#
#   nodebake diff --since origin/main --each sites/*.yaml
#   HARBOR_PASSWORD=… nodebake bake --thin -o out --lock nodebake.lock --each sites/*.yaml
apiVersion: nodebake/v1
engine: auto
kubernetes:
  version: v1.34.3
base:
  url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
cluster:
  networkPlugin: bridge
  kubeletServing: selfSigned
defaults:
  network: {interface: eth0, prefixLength: 24}
  ntp: {servers: [ntp.example.org]}
  kubelet:
    config: {maxPods: 60}
  files:
    - {path: /etc/motd, source: motd}
  containerd:
    config:
      plugins:
        io.containerd.grpc.v1.cri:
          registry:
            configs:
              harbor.example.org:
                auth: {username: edge, password: {fromEnv: HARBOR_PASSWORD}}
groups:
  windows:
    os: windows
    base: {path: windows-server-2025.qcow2}
    taints: ["os=windows:NoSchedule"]
    kubeProxy: {enabled: false}    # the network plugin runs its own kube-proxy
    network: null
    ntp: null
    files: null
nodes:
  cp: {roles: [control-plane, worker]}
