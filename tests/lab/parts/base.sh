# shellcheck shell=bash
# A small bootable Debian 12 with containerd 2, and nothing of Kubernetes: base/base.{tar,raw,qcow2}.
# base/containerd-1.tar has the programs of Debian 12's own containerd.

need tools current
# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

make_root() {
    local root=$SCRATCH/root
    bootable_root "$root" conntrack curl containerd runc containernetworking-plugins
    tar --create --file containerd-1.tar --directory "$root" ./usr/bin/{containerd,containerd-shim-runc-v2,ctr}
    upgrade_containerd "$root"
    : >"$root/etc/machine-id"
    rm -f "$root/var/lib/dbus/machine-id"
    tar --create --file base.tar --numeric-owner --xattrs --sort=name --directory "$root" .
    bootable_disk "$root" base.raw 4
    qemu-img convert -f raw -O qcow2 base.raw base.qcow2
}

RECIPE="$(debian_recipe) $(stamp current)" entry base make_root
