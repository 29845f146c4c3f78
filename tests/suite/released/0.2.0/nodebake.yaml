# For tests only. The keys and the token in test-only-state/ are public, and belong to no cluster.
apiVersion: nodebake/v1
kubernetes: {version: v1.34.3}
cluster:
  name: test-only
  endpoint: api.test-only.invalid:6443
  dns: {coredns: false}
  tokenLifetime: 100y
pki: {caLifetime: 100y, leafLifetime: 100y}
artifacts:
  pull: ["registry.k8s.io/tool:1@sha256:4c3d6e6de801b727c250dfc448486ec8943c860b5b4a289ea02f5a41702e4ad5"]
nodes:
  cp1: {roles: [control-plane], address: 10.77.0.11}
  w1: {roles: [worker], address: 10.77.0.21}
  pool:
    roles: [worker]
    osPackages:
      install: [tool]
      repositories: [{url: "https://packages.test-only.invalid", suite: stable, components: [main], key: packages.asc}]
  win: {roles: [worker], os: windows}
