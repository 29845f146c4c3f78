# shellcheck shell=bash
# On request.
# arm64/base.qcow2 is a Debian 13 for arm64, with the partitions, kernel and boot loader of the published
# `genericcloud` image. It has few of that image's other packages, and no cloud-init.
# emulator/ has qemu's user-mode emulator for arm64.
#
# No arm64 program runs on this machine itself: the packages are extracted here, and installed in qemu.

need tools
packages cpio kmod qemu-efi-aarch64 qemu-system-arm
# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

ARM64_PACKAGES=(
    apt mawk linux-image-cloud-arm64 initramfs-tools zstd grub-efi-arm64 e2fsprogs
    systemd-sysv udev dbus kmod iproute2 iptables procps
)

# Installing Debian's package could register the emulator with this machine's kernel, so it is only extracted.
make_emulator() {
    (cd "$SCRATCH" && download_packages trixie qemu-user)
    dpkg-deb --fsys-tarfile "$SCRATCH"/qemu-user_*.deb | tar --extract --strip-components=3 ./usr/bin/qemu-aarch64
}

extract_arm64_root() {
    local root=$1
    # shellcheck disable=SC2016 # mmdebstrap gives the root to its hook as $1.
    quietly mmdebstrap --variant=extract --architectures=arm64 --include='?essential' --include="${*:2}" \
        --extract-hook='mkdir "$1/debs" && cp "$1"/var/cache/apt/archives/*.deb "$1/debs"' trixie "$root"
    rm -f "$root"/etc/{hostname,resolv.conf}
    : >"$root/etc/resolv.conf"
    printf '127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n' >"$root/etc/hosts"
    echo 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main' \
        >"$root/etc/apt/sources.list"
    mkdir -p "$root"/{boot/efi,etc/default/grub.d,proc,sys,dev,run}
    printf 'GRUB_DISABLE_LINUX_UUID=true\nGRUB_DISABLE_LINUX_PARTUUID=false\nGRUB_TIMEOUT=0\n' \
        >"$root/etc/default/grub.d/10_cloud.cfg"
    printf '[Match]\nName=en*\n\n[Network]\nDHCP=yes\n' >"$root/etc/systemd/network/90-dhcp.network"
    # The manuals and translations would take a third of the time to install.
    printf 'path-exclude=/usr/share/%s/*\n' doc man locale >"$root/etc/dpkg/dpkg.cfg.d/small"
    rm -rf "$root"/usr/share/{doc,man,locale}/*
}

# write_installer ROOT: the guest's first process, which installs the extracted packages and the boot loader.
write_installer() {
    cat >"$1/install" <<'SCRIPT'
#!/bin/sh -ex
export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /run
ln -s mawk /usr/bin/awk
touch /var/lib/dpkg/status
dpkg='dpkg --force-depends --force-unsafe-io --force-confold'
$dpkg --install /debs/base-passwd_*.deb
$dpkg --install /debs/base-files_*.deb /debs/dpkg_*.deb /debs/libc6_*.deb
rm /debs/base-passwd_*.deb /debs/base-files_*.deb /debs/dpkg_*.deb /debs/libc6_*.deb
$dpkg --unpack /debs/*.deb
$dpkg --configure --pending
systemctl enable systemd-networkd
# Without this link, which udev would make, GRUB names the root by its device.
mkdir -p /dev/disk/by-partuuid
ln -s ../../vda1 "/dev/disk/by-partuuid/$(blkid -s PARTUUID -o value /dev/vda1)"
mount /boot/efi
grub-install --target=arm64-efi --no-nvram --force-extra-removable
update-grub
echo uninitialized >/etc/machine-id
rm -rf /debs /install /var/lib/dbus/machine-id
umount /boot/efi
sync
fstrim /
echo u >/proc/sysrq-trigger
sleep 3
sync
echo The installation is complete.
SCRIPT
    chmod +x "$1/install"
}

# make_installer_initrd ROOT RELEASE FILE: just enough to mount the root, from klibc's programs.
make_installer_initrd() {
    local root=$1 release=$2 dir=$SCRATCH/initrd module name
    mkdir -p "$dir"/{dev,root,usr/lib}
    cp -aL "$root/usr/lib/klibc/bin" "$dir/bin"
    cp "$root"/usr/lib/klibc-*.so "$dir/usr/lib"
    ln -s usr/lib "$dir/lib"
    depmod --basedir "$root" "$release"
    printf '#!/bin/sh -e\nmount -t devtmpfs devtmpfs /dev\n' >"$dir/init"
    while read -r module; do
        name=$(basename "$module" .xz)
        xz --decompress --stdout "$module" >"$dir/$name"
        echo "insmod /$name" >>"$dir/init"
    done < <(modprobe --dirname "$root" --set-version "$release" --show-depends --all virtio_pci virtio_blk ext4 |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
    printf 'mount -t ext4 /dev/vda1 /root\numount /dev\nexec run-init /root /install\n' >>"$dir/init"
    chmod +x "$dir/init"
    (cd "$dir" && find . | cpio --quiet --create --format=newc) >"$3"
}

make_arm64_disk() {
    local root=$SCRATCH/root disk=$SCRATCH/base.raw release
    extract_arm64_root "$root" "$@"
    write_installer "$root"
    release=$(ls "$root/usr/lib/modules")
    make_installer_initrd "$root" "$release" "$SCRATCH/initrd.cpio"
    truncate --size 3G "$disk"
    quietly sfdisk "$disk" <<TABLE
label: gpt
${disk}1 : start=128MiB, size=2943MiB, type=B921B045-1DF0-41C3-AF44-4C6F280D3FAE
${disk}15 : start=1MiB, size=127MiB, type=uefi
TABLE
    uuid() { sfdisk --part-uuid "$disk" "$1" | tr '[:upper:]' '[:lower:]'; }
    printf 'PARTUUID=%s / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1\nPARTUUID=%s /boot/efi vfat defaults,umask=077 0 2\n' \
        "$(uuid 1)" "$(uuid 15)" >"$root/etc/fstab"
    quietly mkfs.vfat -F 16 --offset 2048 "$disk" $((127 * 1024))
    quietly mke2fs -t ext4 -b 4096 -E offset=$((128 << 20)),nodiscard -d "$root" "$disk" 2943M
    # The kernel panics when the installer ends, and qemu then exits.
    quietly qemu-system-aarch64 -machine virt -cpu cortex-a72 -m 1024 -nodefaults -display none -no-reboot \
        -kernel "$root/boot/vmlinuz-$release" -initrd "$SCRATCH/initrd.cpio" -serial "file:$SCRATCH/console" \
        -append 'console=ttyAMA0 quiet panic=-1 mitigations=off init_on_alloc=0 norandmaps' \
        -drive "file=$disk,format=raw,if=virtio,cache=unsafe,discard=unmap"
    grep -q '^The installation is complete' "$SCRATCH/console" || die "the arm64 base failed:"$'\n'"$(tail -n 60 "$SCRATCH/console")"
    qemu-img convert -f raw -O qcow2 "$disk" base.qcow2
}

entry emulator make_emulator
RECIPE=$(declare -f extract_arm64_root write_installer make_installer_initrd) entry arm64 make_arm64_disk "${ARM64_PACKAGES[@]}"
