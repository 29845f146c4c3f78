# shellcheck shell=bash
# Debian's packages, Debian 12 root filesystems, and disks that boot them. For use inside an entry.

# For $RECIPE, so that an entry is made again when one of these functions changes.
debian_recipe() { declare -f debian_root bootable_root upgrade_containerd bootable_disk; }

# download_packages SUITE NAME...: puts the .deb files in the current directory. It uses this machine's settings of apt.
download_packages() {
    local apt=(apt-get -o Dir::State::Lists="$SCRATCH/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$SCRATCH"
        -o Dir::Etc::SourceList="$SCRATCH/sources.list" -o Dir::Etc::SourceParts=-)
    packages debian-archive-keyring
    mkdir -p "$SCRATCH/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $1 main" >"$SCRATCH/sources.list"
    quietly "${apt[@]}" update --error-on=any
    quietly "${apt[@]}" download "${@:2}"
}

# debian_root DIR VARIANT PACKAGE...
debian_root() {
    quietly mmdebstrap --variant="$2" --include="${*:3}" \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io bookworm "$1"
}

# bootable_root DIR PACKAGE...: with systemd, a kernel, and the boot loader's settings.
bootable_root() {
    local root=$1
    debian_root "$root" minbase systemd systemd-sysv udev dbus kmod iproute2 iptables procps ca-certificates \
        linux-image-cloud-amd64 initramfs-tools zstd e2fsprogs "${@:2}"
    # mmdebstrap copies these two from the host.
    echo localhost >"$root/etc/hostname"
    rm -f "$root/etc/resolv.conf"
    : >"$root/etc/resolv.conf"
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
}

# upgrade_containerd DIR: to the one of the part `current`.
upgrade_containerd() {
    cp "$LAB/current/containerd.deb" "$1/tmp/"
    quietly chroot "$1" dpkg --install /tmp/containerd.deb
    rm "$1/tmp/containerd.deb"
}

# bootable_disk DIR FILE GIB: a raw disk with the root on its one partition.
bootable_disk() {
    local root=$1 disk=$2
    truncate --size "$3G" "$disk"
    echo 'start=2048, type=83, bootable' | quietly sfdisk "$disk"
    # The boot loader and Debian 12's e2fsck do not know the features that newer hosts turn on.
    printf '[fs_types]\next4 = {\nfeatures = %s\n}\n' \
        has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize >"$SCRATCH/mke2fs.conf"
    MKE2FS_CONFIG=$SCRATCH/mke2fs.conf quietly mke2fs -t ext4 -b 4096 -I 256 -i 16384 -O ext_attr -L root \
        -E offset=1048576 -d "$root" "$disk" "$(($3 * 1024 - 1))M"
    dd if=/usr/lib/EXTLINUX/mbr.bin of="$disk" bs=440 count=1 conv=notrunc status=none
    # Emulation works everywhere, which KVM inside a virtual machine does not.
    LIBGUESTFS_BACKEND=direct LIBGUESTFS_BACKEND_SETTINGS=force_tcg \
        quietly guestfish --format=raw --add "$disk" --mount /dev/sda1 extlinux /boot/extlinux
}
