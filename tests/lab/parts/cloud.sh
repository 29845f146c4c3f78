# shellcheck shell=bash
# On request.
# A Debian 13 in the layout of the published `genericcloud` image: cloud/base.qcow2. It is for testing nodebake
# on what people have, so nothing may be added to it for nodebake's sake.

need tools images
packages genisoimage ovmf

# The list in Debian's cloud image sources, less the three that a node uses: iptables, socat and ethtool.
CLOUD_PACKAGES=(
    linux-image-cloud-amd64 grub-cloud-amd64 dosfstools
    openssh-server ssh-import-id cloud-initramfs-growroot cloud-init cloud-guest-utils
    sudo e2fsprogs libpam-systemd systemd-resolved libnss-resolve libnss-myhostname netplan.io polkitd
    unattended-upgrades apparmor zstd apt-utils init iputils-ping linux-sysctl-defaults less nano netbase
    vim-tiny whiptail systemd-timesyncd
    apt-listchanges bash-completion bind9-host man-db manpages pciutils reportbug traceroute vim psmisc tcpdump
    ca-certificates curl uuid-runtime screen xz-utils
)

make_published_root() {
    local root=$1 name
    quietly mmdebstrap --variant=minbase --include="${*:2}" --dpkgopt=force-unsafe-io trixie "$root"
    rm -f "$root"/etc/{apt/sources.list,dpkg/dpkg.cfg.d/99mmdebstrap,hostname,ssh/ssh_host_*} "$root/var/lib/dbus/machine-id"
    echo uninitialized >"$root/etc/machine-id"
    ln -sfn ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
    printf '127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n' >"$root/etc/hosts"
    mkdir -p "$root"/{boot/efi,etc/apt/mirrors,etc/default/grub.d}
    for name in 'debian trixie trixie-updates trixie-backports' 'debian-security trixie-security'; do
        echo "https://deb.debian.org/${name%% *}" >"$root/etc/apt/mirrors/${name%% *}.list"
        printf 'Types: deb deb-src\nURIs: mirror+file:///etc/apt/mirrors/%s.list\nSuites: %s\nComponents: main\nSigned-By: %s\n\n' \
            "${name%% *}" "${name#* }" /usr/share/keyrings/debian-archive-keyring.gpg
    done >"$root/etc/apt/sources.list.d/debian.sources"
    printf 'GRUB_DISABLE_LINUX_UUID=true\nGRUB_DISABLE_LINUX_PARTUUID=\nGRUB_TIMEOUT=0\n' >"$root/etc/default/grub.d/10_cloud.cfg"
    quietly systemctl --root "$root" enable systemd-networkd systemd-resolved
}

make_published_disk() {
    local root=$SCRATCH/root disk=$SCRATCH/base.raw
    make_published_root "$root" "$@"
    truncate --size 3G "$disk"
    quietly sfdisk "$disk" <<TABLE
label: gpt
${disk}1 : start=128MiB, size=2943MiB, type=4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709
${disk}14 : start=1MiB, size=3MiB, type=21686148-6449-6E6F-744E-656564454649
${disk}15 : start=4MiB, size=124MiB, type=uefi
TABLE
    uuid() { sfdisk --part-uuid "$disk" "$1" | tr '[:upper:]' '[:lower:]'; }
    printf 'PARTUUID=%s / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1\nPARTUUID=%s /boot/efi vfat defaults,umask=077 0 2\n' \
        "$(uuid 1)" "$(uuid 15)" >"$root/etc/fstab"
    quietly mkfs.vfat -F 16 --offset 8192 "$disk" $((124 * 1024))
    quietly mke2fs -t ext4 -b 4096 -E offset=$((128 << 20)),nodiscard -d "$root" "$disk" 2943M
    LIBGUESTFS_BACKEND=direct LIBGUESTFS_BACKEND_SETTINGS=force_tcg \
        quietly guestfish --format=raw --add "$disk" --mount /dev/sda1 --mount /dev/sda15:/boot/efi <<'SCRIPT'
# The appliance's kernel does not always call the first disk sda.
sh "grub-install --target=i386-pc $(grub-probe --target=disk /boot)"
command "grub-install --target=x86_64-efi --no-nvram --uefi-secure-boot --force-extra-removable"
command "update-grub"
SCRIPT
    qemu-img convert -c -f raw -O qcow2 "$disk" base.qcow2
}

RECIPE=$(declare -f make_published_root) entry cloud make_published_disk "${CLOUD_PACKAGES[@]}"
