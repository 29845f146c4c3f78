{# Runs at each boot, before the kubelet, on a node with a `dataDisk`. #}
#!/bin/sh
# Mounts the data disk, and formats it first if it is blank. It writes to no other disk.
set -eu
export LC_ALL=C

device={{ device | sh }}
folder={{ folder | sh }}
# It stands for this member of this cluster, so that a disk is known without being mounted.
uuid={{ uuid | sh }}
label=nodebake-etcd kind='data disk' strangers='member or cluster'
# What a format that was cut short left on the disk is this script's own.
formatting={{ mark | sh }}

{% include "disk.part.j2" %}
await_disk
is_own=false
if [ "$(probe UUID)" = "$uuid" ]; then is_own=true; else require_blank; fi
if [ -d "$folder/member" ]; then
    # The node had no data disk before an update, and mounting one would hide its data.
    if "$is_own" && [ ! -e "$formatting" ]; then die "both $device and the root disk hold etcd's data. Move $folder/member away to use the data disk's"; fi
    if grep -qsxE 'kubelet|etcd' /proc/[0-9]*/comm; then die "etcd's data moves to $device at the next boot"; fi
    format -d "$folder"
    sync
    mv "$folder/member" "$(mktemp -d "$folder/moved-to-data-disk.XXXXXX")"
    echo "moved etcd's data to $device"
elif ! "$is_own"; then
    format
fi
check_disk
mount -t ext4 -o nodev,nosuid "$device" "$folder"
chmod 700 "$folder"
{% if owner %}
chown {{ owner }}:{{ owner }} "$folder"
{% endif %}
