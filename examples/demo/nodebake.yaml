# A whole cluster in one image, for qemu's default network. `make demo` bakes it.
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
cluster:
  name: demo
  etcd:
    version: 3.5.30          # the demo's etcd image is built from Debian's package; `make demo` sets its version
artifacts:                   # `make demo` links lab/ to its cache
  binaries: lab/kubernetes/1.34/bin
  images: [lab/images/1.34]
nodes:
  demo:
    roles: [control-plane, worker]
    address: 10.0.2.15
    network:
      interface: eth0
      addresses: 10.0.2.15/24
      gateway: 10.0.2.2
      nameservers: [10.0.2.3]
