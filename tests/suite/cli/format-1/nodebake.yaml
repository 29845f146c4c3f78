apiVersion: nodebake/v1
kubernetes: {version: v1.34.3}
cluster: {tokenLifetime: 100y}
pki: {caLifetime: 100y, leafLifetime: 100y}
nodes:
  cp1: {roles: [control-plane], address: 10.77.0.11}
  pool: {roles: [worker]}
