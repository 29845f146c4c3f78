# shellcheck shell=sh
# Part of the scripts that mount disks. They set DEVICE, FOLDER, UUID and LABEL, and these:
# FORMATTING is a file that exists while the disk is being formatted.
# KIND is what messages call the disk, and STRANGERS is what else such a disk may belong to.
# WAITING is what cannot start without the disk.

die() {
    echo "$*" >&2
    exit 1
}

probe() { blkid -p -o value -s "$1" "$DEVICE" || true; }

present_disks() { lsblk --nodeps --noheadings --paths --output NAME 2>/dev/null | paste -s -d ' ' -; }

# Sets DEVICE to the disk that has this UUID, if there is one, because disks can change names between boots.
find_disk() {
    known=$(blkid -c /dev/null -o device -t "UUID=$UUID" | head -n 1)
    DEVICE=${known:-$DEVICE}
    [ -b "$DEVICE" ]
}

# Waits up to 30 seconds for the disk. Exits the shell if the disk is already mounted.
await_disk() {
    mkdir -p /run/nodebake "$FOLDER"
    exec 9>/run/nodebake/disk.lock
    flock 9
    tries=0
    until find_disk; do
        tries=$((tries + 1))
        [ "$tries" -lt 30 ] ||
            die "the $KIND $DEVICE is missing. Attach it, or correct its name in the spec; this machine has $(present_disks). Until it is mounted at $FOLDER, $WAITING cannot start"
        sleep 1
    done
    mountpoint -q "$FOLDER" || return 0
    [ "$(mountpoint -d "$FOLDER")" != "$(mountpoint -x "$DEVICE")" ] || exit 0
    die "a disk other than $DEVICE is mounted at $FOLDER. Remove that disk from /etc/fstab, or remove $DEVICE from the spec"
}

require_blank() {
    [ "$(probe LABEL)" != "$LABEL" ] || die "$DEVICE is the $KIND of another $STRANGERS, and is left alone. Attach this node's own disk, or a blank one"
    held=$(probe TYPE)$(probe PTTYPE)
    [ -z "$held" ] || die "$DEVICE holds $held, and is left alone. Attach a blank disk"
    [ ! -e "$FORMATTING" ] || return 0
    echo "reading all of $DEVICE, to see that it is blank"
    cmp -s -n "$(blockdev --getsize64 "$DEVICE")" "$DEVICE" /dev/zero ||
        die "$DEVICE holds data of an unknown kind, and is left alone. If you do not need that data, run: mkfs.ext4 -L $LABEL -U $UUID $DEVICE"
}

format() {
    mkdir -p "${FORMATTING%/*}"
    touch "$FORMATTING"
    sync
    mkfs.ext4 -q -F -L "$LABEL" -U "$UUID" "$@" "$DEVICE"
    echo "formatted $DEVICE"
}

# e2fsck exits with 1 when it has corrected errors.
check_disk() {
    rm -f "$FORMATTING"
    sync
    e2fsck -p "$DEVICE" || [ $? = 1 ] || die "$DEVICE needs repair. Run: e2fsck $DEVICE"
}
