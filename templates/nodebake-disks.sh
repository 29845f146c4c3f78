{# Runs at each boot, before the runtime, on a node with `disks`. #}
#!/bin/sh
# Mounts each disk, and formats it first if it is blank. It writes to no other disk.
set -eu
export LC_ALL=C

label=nodebake kind=disk strangers='node or folder'
marks={{ marks | sh }}

{% include "disk.part.j2" %}
# A disk that outlives an image gets the new image's files, once.
bring_files() {
    mkdir -p /run/nodebake/disk
    mount -t ext4 "$device" /run/nodebake/disk
    if [ $# -gt 0 ]; then (cd "$folder" && cp -a --parents --remove-destination -- "$@" /run/nodebake/disk); fi
    chown --reference="$folder" /run/nodebake/disk
    chmod --reference="$folder" /run/nodebake/disk
    umount /run/nodebake/disk
}

# attach DEVICE FOLDER UUID [FILE]...: the files are those that the image has below the folder.
attach() (
    device=$1 folder=$2 uuid=$3 formatting=$marks/$3.formatting
    shift 3
    if ! mountpoint -q "$folder" && grep -qsxE 'kubelet|conmon|containerd-shim.*' /proc/[0-9]*/comm; then
        echo "$folder may be in use, so it moves to $device at the next boot"
        exit
    fi
    await_disk
    if [ "$(probe UUID)" != "$uuid" ]; then require_blank; fi
    if [ "$(probe UUID)" != "$uuid" ] || [ -e "$formatting" ]; then
        rm -f "$marks/$uuid"
        format -d "$folder"
        set --
    fi
    check_disk
    if [ ! -e "$marks/$uuid" ]; then
        bring_files "$@"
        mkdir -p "$marks"
        touch "$marks/$uuid"
        sync
    fi
    mount -t ext4 "$device" "$folder"
    if command -v restorecon >/dev/null; then restorecon "$folder" || true; fi
)

{% for disk in disks %}
attach {{ disk.device | sh }} {{ disk.folder | sh }} {{ disk.uuid }} {{ disk.baked | map("sh") | join(" ") }}
{% endfor %}
