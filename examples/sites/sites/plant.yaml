extends: ../common.yaml
cluster: {name: plant, networkPlugin: none, endpoint: "10.3.0.11:6443"}
defaults:
  network: {gateway: 10.3.0.1}
  files:
    - {path: /etc/site.token, content: {fromFile: ../secrets/plant.token}}
nodes:
  cp: {address: 10.3.0.11}
  w1: {address: 10.3.0.21}
  win: {address: 10.3.0.22, groups: [windows]}
