#!/bin/bash
# Builds the container image in which nodebake bakes with no privilege. See docs/install.md.
#
#   container.sh tools TOOLS.tar                    the lower layer: Debian 13 with what baking needs
#   container.sh image TOOLS.tar USR OUT.oci.tar    the image, with the folder USR as its /usr/local
set -euo pipefail
umask 022

# GitHub's runners give their workspace to this user ID.
user_id=1001
arch=$(dpkg --print-architecture)

tools() {
    local packages=(
        libguestfs0t64 libguestfs-xfs libext2fs2t64 e2fsprogs qemu-utils "linux-image-cloud-$arch" tiny-initramfs
        qemu-user dnf ubuntu-keyring ansible-core age ca-certificates git jq
    )
    # Of the user-mode emulators, only those of the two architectures that nodebake bakes are kept.
    local filters=(
        'exclude=/usr/share/doc/*' 'include=/usr/share/doc/*/copyright' 'exclude=/usr/share/man/*'
        'exclude=/usr/share/locale/*' 'exclude=/usr/bin/qemu-*' 'include=/usr/bin/qemu-aarch64'
        'include=/usr/bin/qemu-x86_64' 'include=/usr/bin/qemu-img' 'include=/usr/bin/qemu-nbd'
        'include=/usr/bin/qemu-system-*'
    )
    # libguestfs makes its own initramfs. A CI system may check the repository out as another user.
    # The last two files are copies of the build machine's.
    local finish="useradd --uid $user_id --create-home nodebake
        git config --system safe.directory '*'
        rm -f /boot/initrd.img-* /etc/hostname /etc/resolv.conf"
    finish=$finish mmdebstrap --variant=apt --include="${packages[*]}" --format=tar --skip=output/dev \
        "${filters[@]/#/--dpkgopt=path-}" --dpkgopt=force-unsafe-io \
        --customize-hook="chroot \"\$1\" sh -ec \"\$finish\"" trixie "$1.part"
    mv "$1.part" "$1"
}

image() {
    local tools=$1 usr=$2 output=$3 version created layer
    version=$("$usr/bin/nodebake" --version)
    version=${version##* }
    SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(date +%s)}
    created=$(date --utc --date="@$SOURCE_DATE_EPOCH" +%FT%TZ)
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    local image=$work/layout:$version
    local plain=(--sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH")

    tar --create --directory "$usr" --transform 's,^\.,usr/local,' "${plain[@]}" --file "$work/nodebake.tar" .
    umoci init --layout "$work/layout"
    umoci new --image "$image"
    for layer in "$tools" "$work/nodebake.tar"; do
        umoci raw add-layer --image "$image" --history.created "$created" "$layer"
    done
    # There is no entry point, because CI systems start a shell in the image.
    umoci config --image "$image" --no-history --created "$created" --os linux --architecture "$arch" \
        --config.user "$user_id:$user_id" --config.workingdir /home/nodebake \
        --config.env PATH=/usr/local/bin:/usr/sbin:/usr/bin --config.env LANG=C.UTF-8 \
        --config.cmd nodebake --config.cmd --help \
        --config.label org.opencontainers.image.title=nodebake --config.label "org.opencontainers.image.version=$version"
    umoci gc --layout "$work/layout"
    tar --create --directory "$work/layout" --mode=u=rwX,go=rX "${plain[@]}" --file "$output.part" oci-layout index.json blobs
    mv "$output.part" "$output"
}

case ${1:-}/$# in
    tools/2 | image/4) "$@" ;;
    *)
        echo "container: the top of $0 has the usage" >&2
        exit 2
        ;;
esac
