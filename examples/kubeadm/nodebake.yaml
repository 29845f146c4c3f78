# A Cluster API node image from a stock cloud image. Programs and container images are downloaded.
#
#   nodebake bake --base debian-12-genericcloud-amd64.qcow2 --size 20G -o capi.qcow2
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
  bootstrap: kubeadm
nodes:
  capi:                        # no address: one image for control-plane machines and workers alike
    labels:
      example.org/image: capi-1.34
    kubelet:
      config:
        maxPods: 200
    containerd:
      version: 2.3.4
      configFile: containerd.toml
      mirrors:
        docker.io: https://mirror.example.org
    # packages: debs           # a folder of .deb files, with all that they depend on
    run:
      - source: harden.sh
    sysprep:
      user: builder
