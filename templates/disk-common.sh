{# Part of the scripts that mount disks. They set $device, $folder, $uuid, $label, $formatting, $kind and $strangers. #}
die() {
    echo "$*" >&2
    exit 1
}

probe() { blkid -p -o value -s "$1" "$device" || true; }

# Disks can change names between boots.
find_disk() {
    known=$(blkid -c /dev/null -o device -t "UUID=$uuid" | head -n 1)
    device=${known:-$device}
    [ -b "$device" ]
}

# Ends the shell if the disk is mounted already.
await_disk() {
    mkdir -p /run/nodebake "$folder"
    exec 9>/run/nodebake/disk.lock
    flock 9
    tries=0
    until find_disk; do
        tries=$((tries + 1))
        [ "$tries" -lt 30 ] || die "the $kind $device is missing. Attach it"
        sleep 1
    done
    mountpoint -q "$folder" || return 0
    [ "$(mountpoint -d "$folder")" != "$(mountpoint -x "$device")" ] || exit 0
    die "another disk than $device is mounted at $folder. Take it out of /etc/fstab, or this one out of the spec"
}

require_blank() {
    [ "$(probe LABEL)" != "$label" ] || die "$device is the $kind of another $strangers, and is left alone. Attach this node's own disk, or a blank one"
    held=$(probe TYPE)$(probe PTTYPE)
    [ -z "$held" ] || die "$device holds $held, and is left alone. Attach a blank disk"
    [ ! -e "$formatting" ] || return 0
    echo "reading all of $device, to see that it is blank"
    cmp -s -n "$(blockdev --getsize64 "$device")" "$device" /dev/zero ||
        die "$device holds data of an unknown kind, and is left alone. If that is of no use, run: mkfs.ext4 -L $label -U $uuid $device"
}

format() {
    mkdir -p "${formatting%/*}"
    touch "$formatting"
    sync
    mkfs.ext4 -q -F -L "$label" -U "$uuid" "$@" "$device"
    echo "formatted $device"
}

check_disk() {
    rm -f "$formatting"
    sync
    e2fsck -p "$device" || [ $? = 1 ] || die "$device needs repair. Run: e2fsck $device"
}

