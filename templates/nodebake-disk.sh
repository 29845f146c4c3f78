#!/bin/sh
# Mounts the data disk, and formats it first if it is blank. It writes to no other disk.
# It runs at each boot, before the kubelet, on a node with a `dataDisk`.
set -eu
export LC_ALL=C

# UUID stands for this member of this cluster, so that a disk is known without being mounted.
# While FORMATTING exists, what is on the disk was left by this script's own interrupted format.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-disk"
LABEL=nodebake-etcd KIND='data disk' STRANGERS='member or cluster' WAITING=etcd

. ./disk-common.sh

await_disk
is_own=false
if [ "$(probe UUID)" = "$UUID" ]; then is_own=true; else require_blank; fi
if [ -d "$FOLDER/member" ]; then
    # The node had no data disk before an update, and mounting one would hide its data.
    if "$is_own" && [ ! -e "$FORMATTING" ]; then die "both $DEVICE and the root disk hold etcd's data. Move $FOLDER/member away to use the data on $DEVICE"; fi
    if grep -qsxE 'kubelet|etcd' /proc/[0-9]*/comm; then die "etcd's data moves to $DEVICE at the next boot"; fi
    format -d "$FOLDER"
    sync
    mv "$FOLDER/member" "$(mktemp -d "$FOLDER/moved-to-data-disk.XXXXXX")"
    echo "moved etcd's data to $DEVICE"
elif ! "$is_own"; then
    format
fi
check_disk
mount -t ext4 -o nodev,nosuid "$DEVICE" "$FOLDER"
if command -v restorecon >/dev/null; then restorecon -R "$FOLDER" || true; fi
chmod 700 "$FOLDER"
if [ -n "$OWNER" ]; then chown "$OWNER:$OWNER" "$FOLDER"; fi
