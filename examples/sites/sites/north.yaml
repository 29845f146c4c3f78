extends: ../common.yaml
cluster: {name: north}
defaults:
  network: {gateway: 10.1.0.1}
  files:
    - {path: /etc/site.token, content: {fromFile: ../secrets/north.token}}
nodes:
  cp: {address: 10.1.0.11}
  w1: {address: 10.1.0.21}
  w2: {address: 10.1.0.22}
