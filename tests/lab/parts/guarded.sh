# shellcheck shell=bash
# On request.
# Bases that guard themselves, with Debian's own settings: firewalls/{firewalld,ufw}.raw, each with that firewall on, and
# selinux/base.raw, which has Debian's policy and no labels yet. Nothing may be added to them for nodebake's sake.

need tools images
# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

make_guarded_root() {
    local root=$1
    bootable_root "$root" conntrack curl containerd runc containernetworking-plugins "${@:2}"
    upgrade_containerd "$root"
    : >"$root/etc/machine-id"
    rm -f "$root/var/lib/dbus/machine-id"
}

make_firewall_bases() {
    local root=$SCRATCH/root
    make_guarded_root "$root" firewalld ufw
    # Debian enables both services, but ufw loads no rules until its own file says so.
    bootable_disk "$root" firewalld.raw 4
    quietly systemctl --root "$root" disable firewalld
    sed -i 's/^ENABLED=no/ENABLED=yes/' "$root/etc/ufw/ufw.conf"
    bootable_disk "$root" ufw.raw 4
}

make_selinux_base() {
    local root=$SCRATCH/root
    make_guarded_root "$root" selinux-basics selinux-policy-default
    # These two lines do what `selinux-activate` does on a system with GRUB.
    sed -i 's/ quiet$/ security=selinux quiet/' "$root/boot/extlinux/extlinux.conf"
    : >"$root/.autorelabel"
    bootable_disk "$root" base.raw 4
}

guarded_recipe="$(debian_recipe) $(declare -f make_guarded_root) $(stamp current)"
RECIPE=$guarded_recipe entry selinux make_selinux_base
RECIPE=$guarded_recipe entry firewalls make_firewall_bases
