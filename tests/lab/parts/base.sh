# shellcheck shell=bash
# A small bootable Debian 12 with containerd, and nothing of Kubernetes: base/base.{tar,raw,qcow2}.

need tools

make_root() {
    local include=(
        systemd systemd-sysv udev dbus kmod iproute2 iptables conntrack procps curl ca-certificates
        containerd runc containernetworking-plugins linux-image-cloud-amd64 initramfs-tools zstd e2fsprogs
    )
    local root=$SCRATCH/root
    quietly mmdebstrap --variant=minbase --include="${include[*]}" \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io bookworm "$root"
    # mmdebstrap copies these two from the host.
    echo localhost >"$root/etc/hostname"
    rm -f "$root/etc/resolv.conf"
    : >"$root/etc/resolv.conf"
    : >"$root/etc/machine-id"
    rm -f "$root/var/lib/dbus/machine-id"
    printf '127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n' >"$root/etc/hosts"
    echo 'LABEL=root / ext4 defaults 0 1' >"$root/etc/fstab"
    mkdir "$root/boot/extlinux"
    cat >"$root/boot/extlinux/extlinux.conf" <<CONF
default linux
label linux
  kernel /vmlinuz
  initrd /initrd.img
  append root=LABEL=root rw console=ttyS0 net.ifnames=0 quiet
CONF
    tar --create --file base.tar --numeric-owner --xattrs --sort=name --directory "$root" .

    truncate --size 4G base.raw
    echo 'start=2048, type=83, bootable' | quietly sfdisk base.raw
    # The boot loader and Debian 12's e2fsck do not know the features that newer hosts turn on.
    printf '[fs_types]\next4 = {\nfeatures = %s\n}\n' \
        has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize >"$SCRATCH/mke2fs.conf"
    MKE2FS_CONFIG=$SCRATCH/mke2fs.conf quietly mke2fs -t ext4 -b 4096 -I 256 -i 16384 -O ext_attr -L root \
        -E offset=1048576 -d "$root" base.raw 4095M
    dd if=/usr/lib/EXTLINUX/mbr.bin of=base.raw bs=440 count=1 conv=notrunc status=none
    # Emulation works everywhere, which KVM inside a virtual machine does not.
    LIBGUESTFS_BACKEND=direct LIBGUESTFS_BACKEND_SETTINGS=force_tcg \
        quietly guestfish --format=raw --add base.raw --mount /dev/sda1 extlinux /boot/extlinux
    qemu-img convert -f raw -O qcow2 base.raw base.qcow2
}

entry base make_root
