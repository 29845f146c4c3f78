# shellcheck shell=bash
# On request.
# roles/base.raw, which is the base with Python and without sudo or a boot loader, for Ansible's roles.

need base ansible

make_roles_base() {
    local root=$SCRATCH/root
    mkdir -p "$root"
    tar --extract --file "$LAB/base/base.tar" --numeric-owner --xattrs --directory "$root"
    download_packages bookworm python3 python3-minimal python3.11 python3.11-minimal libpython3-stdlib \
        libpython3.11-minimal libpython3.11-stdlib libnsl2 libreadline8 libsqlite3-0 \
        media-types readline-common
    mv ./*.deb "$root/tmp/"
    quietly chroot "$root" sh -c 'apt-get install --yes --no-install-recommends /tmp/*.deb && rm /tmp/*.deb'
    truncate --size 4G base.raw
    echo 'start=2048, type=83, bootable' | quietly sfdisk base.raw
    quietly mke2fs -t ext4 -b 4096 -L root -E offset=1048576 -d "$root" base.raw 4095M
}

# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

RECIPE="$(stamp base)" entry roles make_roles_base
