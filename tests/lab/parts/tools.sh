# shellcheck shell=bash
# Programs that the tests run on the host: libguestfs, qemu, filesystem tools, systemd-nspawn, linters.

# shellcheck source=/dev/null
source /etc/os-release

# qemu-utils from backports conflicts with the release's own qemu-system-x86.
if ! installed qemu-system-x86 && [[ $(dpkg-query -W -f '${Version}' qemu-utils 2>/dev/null) == *bpo* ]]; then
    apt_get update >/dev/null 2>&1 || true
    apt_get --simulate install qemu-system-x86 qemu-utils >/dev/null 2>&1 ||
        locked apt install_packages --allow-downgrades "qemu-utils/$VERSION_CODENAME"
fi

# libguestfs builds its appliance from an installed kernel, which a container lacks.
if ! compgen -G '/boot/vmlinuz-*' >/dev/null; then
    if [[ $ID == ubuntu ]]; then packages linux-image-virtual; else packages linux-image-cloud-amd64; fi
fi
if [[ -n $(find /boot -maxdepth 1 -name 'vmlinuz-*' ! -perm -o=r) ]]; then
    say "making /boot/vmlinuz-* readable, which libguestfs needs for users other than root"
    chmod o+r /boot/vmlinuz-*
fi

packages acl attr debian-archive-keyring dosfstools e2fsprogs extlinux fdisk file guestfish iproute2 jq mawk \
    libguestfs-xfs libguestfs0 lvm2 mmdebstrap openssl procps qemu-system-x86 qemu-utils shellcheck syslinux-common \
    systemd systemd-container time unzip xfsprogs xz-utils zstd
