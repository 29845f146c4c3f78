#!/bin/sh
# Imports each archive once. The archives stay, so that a lost image comes back at the next run.
# It runs at each boot, before the kubelet.
set -eu
# A runtime that nodebake installed lies beside this script.
PATH=${0%/*}:$PATH

# CLIENT is ctr, docker or podman. IS_FILLED says whether the bake has put the images into the store.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-images"

if [ "$CLIENT" = ctr ]; then
    list() { ctr -n k8s.io images list --quiet; }
    load() { ctr -n k8s.io images import -; }
    tag() { ctr -n k8s.io images tag --force "$1" "$2"; }
    # The label keeps the kubelet from collecting the image.
    pin() { ctr -n k8s.io images label "$1" io.cri-containerd.pinned=pinned >/dev/null; }
    has() { echo "$present" | grep -qxF "$1"; }
else
    list() { "$CLIENT" images --quiet; }
    load() { "$CLIENT" load; }
    tag() { "$CLIENT" tag "$1" "$2"; }
    # Only containerd pins an image by a label.
    pin() { :; }
    has() { [ -n "$present" ] && "$CLIENT" image inspect "$1" >/dev/null 2>&1; }
fi

. ./archives.sh

is_imported() {
    "$IS_FILLED" || [ -e "$archive.imported" ] || return
    for name in $names; do has "$name" || return; done
}

import_if_missing() {
    if is_imported; then return; fi
    import "$archive"
    touch "$archive.imported"
}

tries=0
until present=$(list); do
    tries=$((tries + 1))
    [ "$tries" -lt 60 ] || exit 1
    sleep 1
done
each_archive import_if_missing
