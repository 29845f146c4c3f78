# A small fleet. The pipelines bake it once for each Kubernetes version in their matrix.
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
state:
  recipients: [age1zrl7lamgf33w776acc0kf5uysh4yef9ettv09qzgsps38k6cfugsygw999]    # replace this with your own public key
base:
  url: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
  checksum: https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS
cluster:
  name: edge
defaults:
  containerd: {install: true}
nodes:
  cp1: {roles: [control-plane], address: 10.77.0.11}
  w1: {roles: [worker], address: 10.77.0.21}
  w2: {roles: [worker], address: 10.77.0.22}
  w3: {roles: [worker], address: 10.77.0.23}
