# shellcheck shell=bash
# On request.
# For `bootstrap: kubeadm`: a Debian 12 with cloud-init and no container runtime, in kubeadm/base/base.raw.

need tools images
packages genisoimage

# The disk is too small for Kubernetes, and holds what a base has after it has been booted and logged in to.
make_cloud_root() {
    local include=(
        systemd systemd-sysv udev dbus kmod iproute2 iptables procps ca-certificates cloud-init openssh-server sudo
        libseccomp2 linux-image-cloud-amd64 initramfs-tools zstd e2fsprogs
    )
    local root=$SCRATCH/root
    quietly mmdebstrap --variant=minbase --include="${include[*]}" \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io bookworm "$root"
    echo builder-vm >"$root/etc/hostname"
    rm -f "$root/etc/resolv.conf"
    : >"$root/etc/resolv.conf"
    echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
    printf '127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n' >"$root/etc/hosts"
    echo 'LABEL=root / ext4 defaults 0 1' >"$root/etc/fstab"
    quietly chroot "$root" useradd --create-home builder
    echo 'builder ALL=(ALL) NOPASSWD:ALL' >"$root/etc/sudoers.d/90-cloud-init-users"
    printf 'datasource_list: [None]\n' >"$root/etc/cloud/cloud.cfg.d/99-installer.cfg"
    touch "$root/etc/cloud/cloud-init.disabled"
    # With no other source listed, cloud-init never looks for a metadata service.
    printf 'datasource_list: [NoCloud]\n' >"$root/etc/cloud/cloud.cfg.d/90_dpkg.cfg"
    quietly systemctl --root "$root" enable systemd-networkd
    mkdir "$root/boot/extlinux"
    cat >"$root/boot/extlinux/extlinux.conf" <<CONF
default linux
label linux
  kernel /vmlinuz
  initrd /initrd.img
  append root=LABEL=root rw console=ttyS0 net.ifnames=0 quiet
CONF
    truncate --size 1G base.raw
    echo 'start=2048, type=83, bootable' | quietly sfdisk base.raw
    # The boot loader and Debian 12's e2fsck do not know the features that newer hosts turn on.
    printf '[fs_types]\next4 = {\nfeatures = %s\n}\n' \
        has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize >"$SCRATCH/mke2fs.conf"
    MKE2FS_CONFIG=$SCRATCH/mke2fs.conf quietly mke2fs -t ext4 -b 4096 -I 256 -i 16384 -O ext_attr -L root \
        -E offset=1048576 -d "$root" base.raw 1023M
    dd if=/usr/lib/EXTLINUX/mbr.bin of=base.raw bs=440 count=1 conv=notrunc status=none
    LIBGUESTFS_BACKEND=direct LIBGUESTFS_BACKEND_SETTINGS=force_tcg \
        quietly guestfish --format=raw --add base.raw --mount /dev/sda1 extlinux /boot/extlinux
}

entry kubeadm/base make_cloud_root
