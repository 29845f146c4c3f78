# A nodebake spec. `nodebake spec` prints it with every default filled in,
# and `nodebake plan` shows what it would write. Paths are relative to this file.
apiVersion: nodebake/v1

# auto writes the disk directly where it can, which is faster.
# Choose guestfs for a base that you do not trust: it opens the base only inside a virtual machine.
engine: auto

kubernetes:
  version: v1.34.3
  # The image holds the programs and no secret. kubeadm makes a node of it after boot.
  bootstrap: kubeadm

# The disk image that nodes start from. Without it, pass `--base IMAGE` to `nodebake bake`.
# base:
#   url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2

nodes:
  node:
    # The platform that the image is for: aws, azure, gce, vsphere, openstack, proxmox, kubevirt, nutanix or metal.
    # provider: vsphere
    # users:
    #   ops: {sshKeys: ["ssh-ed25519 AAAA... you@example.org"], sudo: true}
    osPackages:
      # A node is upgraded by replacing it, so it must not upgrade itself.
      freeze: true
      # install: [nfs-common, open-iscsi]
