#!/bin/bash
# The nodebake commands for a CI pipeline. Run this script beside nodebake.yaml. See docs/ci.md.
#
#   pipeline.sh new [OPTION...]               start a cluster: write state.tar.gpg, to be committed
#   pipeline.sh update [OPTION...]            add the certificates of new nodes to the state
#   pipeline.sh check [OPTION...]             fail unless the state has all that the spec needs
#   pipeline.sh bake VERSION I/N [OPTION...]  bake one shard into out/VERSION/
#   pipeline.sh run ARG...                    any other nodebake command, such as `certs renew`
#   pipeline.sh decrypt FILE                  print the content of a .gpg file
#   pipeline.sh install                       install the .deb at $NODEBAKE_DEB_URL, on Debian or Ubuntu
#
# Options go to nodebake. All but `install` need the passphrase in $NODEBAKE_STATE_KEY.
set -euo pipefail

archive=state.tar.gpg

die() {
    echo "pipeline: $*" >&2
    exit 2
}

# The decrypted state exists only in this private folder.
start() {
    local key=${NODEBAKE_STATE_KEY:-}
    ((${#key} >= 32)) || die "set NODEBAKE_STATE_KEY to 32 characters or more, such as from: openssl rand -hex 32"
    work=$(mktemp -d)
    state=$work/state
    trap 'rm -rf "$work"' EXIT
    printf '%s' "$key" >"$work/key"
    unset NODEBAKE_STATE_KEY
}

crypt() {
    gpg --homedir "$work" --batch --quiet --yes --no-autostart --no-symkey-cache --passphrase-file "$work/key" "$@"
}

# encrypt FILE TARGET: the target appears whole or not at all.
encrypt() {
    crypt --symmetric --cipher-algo AES256 --compress-algo none --s2k-count 65011712 --output "$2.part" "$1"
    mv "$2.part" "$2"
}

open_state() {
    [[ -f $archive ]] || die "there is no $archive here; restore it, or start a new cluster with: $0 new"
    crypt --output "$work/state.tar" --decrypt "$archive" || die "$archive is damaged, or NODEBAKE_STATE_KEY is not its key"
    tar --extract --no-same-owner --file "$work/state.tar" --directory "$work"
}

close_state() {
    tar --create --file "$work/state.tar" --directory "$work" state
    encrypt "$work/state.tar" "$archive"
    echo "pipeline: wrote $archive; commit it" >&2
}

state_digest() { find "$state" -type f -exec sha256sum {} + | sort; }

run() {
    local before
    open_state
    before=$(state_digest)
    nodebake "$@" --state "$state" --require-state
    [[ $(state_digest) == "$before" ]] || close_state
}

bake() {
    (($# >= 2)) || die "usage: $0 bake VERSION I/N [OPTION...]"
    local version=$1 shard=$2 image
    shift 2
    open_state
    # Bake outside out/, so that an interrupted job leaves no key where the pipeline collects files.
    stage=$(mktemp -d .baking-XXXXXX)
    trap 'rm -rf "$work" "$stage"' EXIT
    nodebake bake --all --shard "$shard" --set "kubernetes.version=$version" --state "$state" --read-only-state \
        --json --output "$stage" "$@" >"$work/result.json"
    # Encrypt images that hold secrets, because anyone who can read a pipeline can download its artifacts.
    jq -r '.outputs[] | select(.holdsSecrets) | .path' "$work/result.json" >"$work/secret"
    while read -r image; do
        encrypt "$image" "$image.gpg"
        rm "$image"
    done <"$work/secret"
    jq --arg stage "$stage/" '(.outputs[].path, .outputs[].provenance[], .shared[].path) |= ltrimstr($stage)' "$work/result.json" \
        >"$stage/shard-${shard%/*}.json"
    mkdir -p "out/$version"
    (cd "$stage" && cp --recursive --link --force . "../out/$version")
}

install_nodebake() {
    : "${NODEBAKE_DEB_URL:?set it to where you keep the .deb}" "${NODEBAKE_DEB_SHA256:?set it to the checksum of the .deb}"
    local kernel=()
    # libguestfs boots an installed kernel, which a container lacks.
    compgen -G '/boot/vmlinuz-*' >/dev/null || kernel=("linux-image-cloud-$(dpkg --print-architecture)")
    export DEBIAN_FRONTEND=noninteractive
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    apt-get update
    apt-get install -y ca-certificates curl git gnupg jq "${kernel[@]}"
    curl --fail --silent --show-error --location --retry 3 --output "$work/nodebake.deb" "$NODEBAKE_DEB_URL"
    sha256sum --check <<<"$NODEBAKE_DEB_SHA256  $work/nodebake.deb"
    apt-get install -y --install-recommends "$work/nodebake.deb"
    # On Ubuntu, only root can read the kernel.
    chmod o+r /boot/vmlinuz-*
}

command=${1:-}
shift || true
case $command in
    install) install_nodebake ;;
    new)
        [[ ! -e $archive ]] || die "$archive exists, and a new one would be another cluster's; to add nodes: $0 update"
        start
        nodebake certs issue --state "$state" "$@"
        [[ -d $state ]] || mkdir "$state"
        close_state
        ;;
    update) start; run certs issue "$@" ;;
    check) start; run certs issue --read-only-state "$@" ;;
    run) start; run "$@" ;;
    bake) start; bake "$@" ;;
    decrypt) start; crypt --decrypt "${1:?name a .gpg file}" ;;
    *) die "the commands are new, update, check, bake, run, decrypt and install; the top of $0 explains them" ;;
esac
