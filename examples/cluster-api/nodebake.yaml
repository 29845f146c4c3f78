# A release of 36 Cluster API images: nodebake bake --all -o out
apiVersion: nodebake/v1
engine: auto
kubernetes: {version: v1.35.0, bootstrap: kubeadm}    # no group may have a newer minor version
groups:
  k133: {kubernetes: {version: v1.33.7}}
  k134: {kubernetes: {version: v1.34.3}}
  k135: {kubernetes: {version: v1.35.0}}
  ubuntu:
    base: {url: "https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-{arch}.img"}
  debian:
    base: {url: "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-{arch}.qcow2"}
  amd64: {arch: amd64}
  arm64: {arch: arm64}
  aws: {provider: aws}
  gce: {provider: gce}
  openstack: {provider: openstack}
nodes:
  capi:
    matrix: [[k133, k134, k135], [ubuntu, debian], [amd64, arm64], [aws, gce, openstack]]
    image: {name: "acme-{group2}-{arch}-{version}-{provider}", size: 20G, formats: auto}
    osPackages: {freeze: true}
