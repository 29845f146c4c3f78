#!/bin/sh
# Mounts each disk, and formats it first if it is blank. It writes to no other disk.
# It runs at each boot, before the runtime, on a node with `disks`.
set -eu
export LC_ALL=C

# DISKS has a line for each disk: its device, its folder and its UUID, with tabs between them.
# FILES has a line for each file that the image has below such a folder: the disk's UUID, a tab and the file's path there.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-disks"
LABEL=nodebake KIND=disk STRANGERS='node or folder' WAITING='the container runtime and the kubelet'
tab=$(printf '\t')

. ./disk-common.sh

# Copies the image's files to the disk, with their folders.
copy_files() (
    cd "$FOLDER"
    printf '%s\n' "$FILES" | sed -n "s/^$UUID$tab//p" | tr '\n' '\0' |
        xargs -0 -r cp -a --parents --remove-destination -t /run/nodebake/disk --
)

# A disk that outlives an image gets the new image's files, once.
bring_files() {
    mkdir -p /run/nodebake/disk
    mount -t ext4 "$DEVICE" /run/nodebake/disk
    if ! "$is_new"; then copy_files; fi
    chown --reference="$FOLDER" /run/nodebake/disk
    chmod --reference="$FOLDER" /run/nodebake/disk
    umount /run/nodebake/disk
}

attach() (
    FORMATTING=$NOTES_DIR/$UUID.formatting is_new=false
    if ! mountpoint -q "$FOLDER" && grep -qsxE 'kubelet|conmon|containerd-shim.*' /proc/[0-9]*/comm; then
        echo "$FOLDER may be in use, so it moves to $DEVICE at the next boot"
        exit
    fi
    await_disk
    if [ "$(probe UUID)" != "$UUID" ]; then require_blank; fi
    if [ "$(probe UUID)" != "$UUID" ] || [ -e "$FORMATTING" ]; then
        rm -f "$NOTES_DIR/$UUID"
        format -d "$FOLDER"
        is_new=true
    fi
    check_disk
    if [ ! -e "$NOTES_DIR/$UUID" ]; then
        bring_files
        mkdir -p "$NOTES_DIR"
        touch "$NOTES_DIR/$UUID"
        sync
    fi
    mount -t ext4 "$DEVICE" "$FOLDER"
    if command -v restorecon >/dev/null; then restorecon "$FOLDER" || true; fi
)

while IFS=$tab read -r DEVICE FOLDER UUID <&3; do
    attach 3<&-
done 3<<LIST
$DISKS
LIST
