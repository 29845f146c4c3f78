# A nodebake spec. `nodebake spec` prints it with every default filled in,
# and `nodebake plan` shows what it would write. Paths are relative to this file.
apiVersion: nodebake/v1

# auto writes the disk directly where it can, which is faster.
# Choose guestfs for a base that you do not trust: it opens the base only inside a virtual machine.
engine: auto

kubernetes:
  version: v1.34.3
  # static: nodebake writes the whole node. kubeadm: kubeadm finishes it after boot.
  bootstrap: static

# The disk image that nodes start from. Without it, pass `--base IMAGE` to `nodebake bake`.
# base:
#   url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2

cluster:
  serviceSubnet: 10.233.0.0/18
  podSubnet: 10.233.64.0/18
  # networkPlugin: cilium            # or flannel or calico. The default, bridge, needs the nodes on one segment
  # endpoint: api.example.org:6443   # an external balancer; without one, workers run a local nginx
  # addons: [addons]

# artifacts:
#   binaries: bin                    # a folder with kubelet and kubectl
#   images: [images]                 # docker-archive or OCI archives, or folders of them

# defaults:                          # any node setting, for every node
#   users:                           # without a user, nobody may be able to log in
#     ops: {sshKeys: ["ssh-ed25519 AAAA... you@example.org"], sudo: true}
#   kubelet:
#     extraArgs: {v: "4"}
#     config: {maxPods: 200}

nodes:
  node1:
    roles: [control-plane, worker]
    # The address only identifies the node. `network` gives it to an interface.
    address: 10.77.0.11
    # network: {interface: eth0, addresses: 10.77.0.11/24, gateway: 10.77.0.1}
    # files:
    #   - {path: /etc/motd, content: "baked by nodebake\n"}

  # pool: {roles: [worker]}          # no address: one image for any number of clones
