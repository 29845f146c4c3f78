apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
cluster:
  endpoint: api.example.org:6443
  dns: {coredns: false}
nodes:
  w1: {roles: [worker], address: 10.77.0.21}
