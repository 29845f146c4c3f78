# shellcheck shell=bash
# A base laid out like an enterprise one, and packages to install in it: disks/{lvm.qcow2,probe.rpm}.
# It has GPT, /boot on ext4, / and /var on xfs on LVM, and Debian's SELinux policy. It does not boot.
# On request.

need tools
# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

make_lvm_base() {
    local root=$SCRATCH/root
    debian_root "$root" apt selinux-policy-default policycoreutils rpm

    cat >"$root/tmp/probe.spec" <<SPEC
Name: probe
Version: 1
Release: 1
Summary: A file and a script
License: none
BuildArch: noarch
# Its script needs a shell, of which the empty rpm database of a Debian knows nothing.
Provides: /bin/sh
%description
%install
mkdir -p %{buildroot}/usr/share && echo rpm >%{buildroot}/usr/share/probe-rpm
%post
echo configured >/etc/probe-rpm
%files
/usr/share/probe-rpm
SPEC
    quietly chroot "$root" rpmbuild -bb --define '_topdir /tmp/rpm' /tmp/probe.spec
    mv "$root"/tmp/rpm/RPMS/noarch/*.rpm probe.rpm
    rm -rf "$root"/tmp/{rpm,probe.spec} "$root/.autorelabel"

    : >"$root/etc/machine-id"
    sed -i 's/^SELINUX=.*/SELINUX=enforcing/' "$root/etc/selinux/config"
    cat >"$root/etc/fstab" <<FSTAB
/dev/mapper/os--vg-root / xfs defaults 0 0
LABEL=boot /boot ext4 defaults 0 0
/dev/os-vg/var /var xfs defaults 0 0
/swapfile none swap sw 0 0
FSTAB
    tar --create --file "$SCRATCH/root.tar" --numeric-owner --directory "$root" .

    truncate --size 1400M "$SCRATCH/lvm.raw"
    printf 'label: gpt\nsize=64M\ntype=lvm\n' | quietly sfdisk "$SCRATCH/lvm.raw"
    cat >"$SCRATCH/script" <<SCRIPT
add $SCRATCH/lvm.raw format:raw cachemode:unsafe
add $SCRATCH/root.tar format:raw readonly:true label:tar
run
mkfs ext4 /dev/sda1 label:boot
pvcreate /dev/sda2
vgcreate os-vg /dev/sda2
lvcreate var os-vg 500
lvcreate-free root os-vg 100
mkfs xfs /dev/os-vg/root
mkfs xfs /dev/os-vg/var
mount /dev/os-vg/root /
mkdir /boot
mkdir /var
mount /dev/sda1 /boot
mount /dev/os-vg/var /var
debug sh "tar -C /sysroot --numeric-owner -xpf /dev/disk/guestfs/tar"
command "setfiles -m -e /proc -e /sys -e /dev /etc/selinux/default/contexts/files/file_contexts / /boot /var"
SCRIPT
    LIBGUESTFS_BACKEND=direct LIBGUESTFS_BACKEND_SETTINGS=force_tcg quietly guestfish --file "$SCRATCH/script"
    qemu-img convert -f raw -O qcow2 "$SCRATCH/lvm.raw" lvm.qcow2
}

RECIPE=$(declare -f debian_root) entry disks make_lvm_base
