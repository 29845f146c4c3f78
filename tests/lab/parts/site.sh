# shellcheck shell=bash
# On request.
# What a site has: a proxy and an SSH client, and site/base.raw, which is the base with keepalived, sshd and sudo.

need tools images registry
packages openssh-client tinyproxy-bin
# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

make_site_base() {
    local root=$SCRATCH/root
    bootable_root "$root" conntrack curl containerd runc containernetworking-plugins keepalived openssh-server sudo
    upgrade_containerd "$root"
    : >"$root/etc/machine-id"
    rm -f "$root/var/lib/dbus/machine-id"
    bootable_disk "$root" base.raw 4
}

RECIPE="$(debian_recipe) $(stamp current)" entry site make_site_base
