# shellcheck shell=bash
# A small bootable Debian 12 with containerd, and nothing of Kubernetes: base/base.{tar,raw,qcow2}.

need tools
# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

make_root() {
    local root=$SCRATCH/root
    bootable_root "$root" conntrack curl containerd runc containernetworking-plugins
    : >"$root/etc/machine-id"
    rm -f "$root/var/lib/dbus/machine-id"
    tar --create --file base.tar --numeric-owner --xattrs --sort=name --directory "$root" .
    bootable_disk "$root" base.raw 4
    qemu-img convert -f raw -O qcow2 base.raw base.qcow2
}

RECIPE=$(debian_recipe) entry base make_root
