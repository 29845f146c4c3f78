# A nodebake spec. `nodebake spec` prints it with every default filled in,
# and `nodebake plan` shows what it would write. Paths are relative to this file.
apiVersion: nodebake/v1

# auto writes the disk directly where it can. guestfs keeps a base that you do not trust in a virtual machine.
engine: auto

kubernetes:
  version: v1.34.3
  # The image holds the programs and no secret. kubeadm makes a node of it after boot.
  bootstrap: kubeadm

# base:
#   url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2

nodes:
  node:
    osPackages:
      # A node is upgraded by replacing it, so it must not upgrade itself.
      freeze: true
      # install: [nfs-common, open-iscsi]
