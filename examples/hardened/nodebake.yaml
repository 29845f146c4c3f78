# A cluster that passes every automated check of `nodebake verify --profile cis`.
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
cluster:
  name: hardened
  vip: {address: 10.77.0.10}
  encryption: {}
  audit: {}
  podSecurity: {enforce: restricted}
  admission:
    DenyServiceExternalIPs: {}
    EventRateLimit:
      limits: [{type: Namespace, qps: 50, burst: 100}]
    # The benchmark also suggests this plugin, but it keeps pods from using preloaded images.
    # AlwaysPullImages: {}
  etcd: {owner: 145}
  # addons: [cilium.yaml]
defaults:
  apiServer:
    extraArgs: {service-account-extend-token-expiration: false}
  kubelet:
    config: {podPidsLimit: 4096, protectKernelDefaults: true, seccompDefault: true}
  # users:
  #   ops: {sshKeys: ["ssh-ed25519 AAAA..."], sudo: true}
  # ntp: {servers: [ntp.example.org]}
groups:
  control-plane: {roles: [control-plane]}
nodes:
  cp1: {groups: [control-plane], address: 10.77.0.11}
  cp2: {groups: [control-plane], address: 10.77.0.12}
  cp3: {groups: [control-plane], address: 10.77.0.13}
  w1: {address: 10.77.0.21}
