extends: ../common.yaml
cluster: {name: south}
defaults:
  network: {gateway: 10.2.0.1}
  files:
    - {path: /etc/site.token, content: {fromFile: ../secrets/south.token}}
nodes:
  cp: {address: 10.2.0.11}
  w1: {address: 10.2.0.21}
  w2: {address: 10.2.0.22}
