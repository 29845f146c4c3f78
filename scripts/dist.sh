#!/bin/bash
# Builds the release files for this machine's architecture. See docs/releasing.md.
#
#   dist.sh [FOLDER]   the default is dist/ in the checkout
set -euo pipefail
umask 022
dist=$(realpath -m "${1:-$(dirname "$0")/../dist}")
cd "$(dirname "$0")/.."

for tool in cargo dpkg-deb dpkg-shlibdeps git mmdebstrap umoci zip; do
    if ! command -v "$tool" >/dev/null; then
        echo "dist: $tool is missing; install Rust, and run: apt-get install debian-archive-keyring dpkg-dev git mmdebstrap umoci zip" >&2
        exit 1
    fi
done

cargo build --locked --release
bin=$(realpath "${CARGO_TARGET_DIR:-target}/release")
version=$("$bin/nodebake" --version)
version=${version##* }
arch=$(dpkg --print-architecture)
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH LC_ALL=C TZ=UTC

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
usr=$work/root/usr
mkdir -p "$work/out" "$dist"

# The archive holds what the package puts under /usr, so that it unpacks into /usr/local.
lay_out() {
    local doc=$usr/share/doc/nodebake
    install -D -t "$usr/bin" "$bin/nodebake" "$bin/packer-plugin-nodebake"
    "$bin/nodebake" man-pages "$usr/share/man/man1"
    gzip -9n "$usr"/share/man/man1/*
    completions bash bash-completion/completions/nodebake
    completions fish fish/vendor_completions.d/nodebake.fish
    completions zsh zsh/site-functions/_nodebake
    install -D -m 0644 -t "$doc" LICENSE README.md CHANGELOG.md
    # Only tracked files, as an example that was tried in the checkout has private keys beside it.
    git ls-files -z docs examples packer | xargs -0 cp --parents --preserve=mode -t "$doc"
    chmod -R u=rwX,go=rX "$doc"
}

completions() { "$bin/nodebake" completions "$1" | install -D -m 0644 /dev/stdin "$usr/share/$2"; }

archive() {
    local name=nodebake_${version}_linux_$arch
    tar --create --directory "$usr" --transform "s,^\.,$name," --sort=name --owner=0 --group=0 --numeric-owner \
        --mtime="@$SOURCE_DATE_EPOCH" . | gzip -9n >"$work/out/$name.tar.gz"
}

# TOOLS_LAYER may name a lower layer that container.sh made earlier.
container() {
    local tools=${TOOLS_LAYER:-$work/tools.tar}
    [[ -f $tools ]] || scripts/container.sh tools "$tools"
    scripts/container.sh image "$tools" "$usr" "$work/out/nodebake_${version}_linux_$arch.oci.tar"
}

package() {
    local libraries size
    mv "$usr/share/zsh/site-functions" "$usr/share/zsh/vendor-completions"
    mv "$usr/share/doc/nodebake/LICENSE" "$usr/share/doc/nodebake/copyright"
    # dpkg-shlibdeps works only inside a source package.
    install -D /dev/null "$work/debian/control"
    mkdir "$work/root/DEBIAN"
    libraries=$(cd "$work" && dpkg-shlibdeps -O root/usr/bin/*)
    size=$(du -sk --apparent-size "$usr" | cut -f1)
    (cd "$work/root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    cat >"$work/root/DEBIAN/control" <<CONTROL
Package: nodebake
Version: ${version/-/\~}
Architecture: $arch
Maintainer: ${DEBFULLNAME:-The nodebake project}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $size
Depends: ${libraries#shlibs:Depends=}
Recommends: ca-certificates, libext2fs2t64 | libext2fs2, libguestfs0t64 | libguestfs0, libguestfs-xfs, qemu-utils
Suggests: packer
Section: admin
Priority: optional
Description: bakes Kubernetes node images offline, without booting them
 nodebake renders the files of the kubelet, kube-proxy and the control plane
 from one spec, and writes them into an overlay or a Linux or Windows disk
 image. The package includes the Packer post-processor.
CONTROL
    dpkg-deb --root-owner-group -Zxz --build "$work/root" "$work/out/nodebake_${version}_$arch.deb" >/dev/null
}

# `packer init` looks for these two names in a release.
plugin() {
    local name=packer-plugin-nodebake_v$version
    local program=${name}_x5.0_linux_$arch
    install "$bin/packer-plugin-nodebake" "$work/$program"
    touch --date="@$SOURCE_DATE_EPOCH" "$work/$program"
    zip -qjX9 "$work/out/$program.zip" "$work/$program"
    (cd "$work/out" && sha256sum "$program.zip" >"${name}_SHA256SUMS")
}

lay_out
archive
container
package
plugin
(cd "$work/out" && sha256sum -- *.tar.gz *.oci.tar *.deb >"nodebake_${version}_SHA256SUMS")
mv -t "$dist" "$work"/out/*
ls -1 "$dist"
