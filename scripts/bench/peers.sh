#!/bin/bash
# The other ways to put a folder into a copy of an image. Each leaves its output synced, as nodebake does.
#
#   peers.sh PEER BASE FOLDER OUTPUT
set -euo pipefail
peer=$1 base=$2 folder=$3 output=$4
format=${output##*.}

cp --sparse=always "$base" "$output"
case $peer in
floor)
    cp -r "$folder" "$output.files"
    ;;
debugfs)
    (cd "$folder" && find . -type f -printf "write $folder/%P /opt/%f\n") |
        debugfs -w -f - "$output?offset=1048576"
    ;;
virt-customize)
    virt-customize --no-network --format "$format" --add "$output" --copy-in "$folder:/opt"
    ;;
tar-in)
    tar --create "$folder" | guestfish --format="$format" --add "$output" --mount /dev/sda1 tar-in - /opt
    ;;
second-drive)
    # The archive is made beforehand, which only flatters this peer.
    guestfish <<SCRIPT
add $output format:$format cachemode:unsafe
add $folder.tar format:raw readonly:true label:payload
run
mount /dev/sda1 /
debug sh "tar -xf /dev/disk/guestfs/payload -C /sysroot/opt"
SCRIPT
    ;;
*)
    echo "there is no peer '$peer'" >&2
    exit 2
    ;;
esac
sync --file-system "$output"
