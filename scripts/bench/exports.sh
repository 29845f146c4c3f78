#!/bin/bash
# The usual ways to make each format of a raw disk, less any small files that describe it. Each output is hashed and synced.
#
#   exports.sh FORMAT DISK FOLDER
set -euo pipefail
format=$1 disk=$2 folder=$3
output=$folder/node.$format

case $format in
vhd) qemu-img convert -f raw -O vpc -o subformat=fixed,force_size "$disk" "$output" ;;
tar.gz) tar --format=oldgnu --sparse --create "$disk" | pigz -6 >"$output" ;;
raw.gz) pigz -6 <"$disk" >"$output" ;;
raw.xz) xz -3 -T0 <"$disk" >"$output" ;;
raw.zst) zstd -q -T0 <"$disk" >"$output" ;;
ova)
    qemu-img convert -f raw -O vmdk -o subformat=streamOptimized "$disk" "$folder/disk.vmdk"
    sha256sum --tag "$folder/disk.vmdk" >"$folder/disk.mf"
    tar --create --remove-files --file "$output" -C "$folder" disk.mf disk.vmdk
    ;;
oci.tar)
    qemu-img convert -f raw -O qcow2 "$disk" "$folder/disk.qcow2"
    tar --create --remove-files -C "$folder" disk.qcow2 | tee >(sha256sum >&2) | pigz -6 >"$folder/layer"
    sha256sum "$folder/layer"
    tar --create --remove-files --file "$output" -C "$folder" layer
    ;;
*)
    echo "there is no format '$format'" >&2
    exit 2
    ;;
esac
openssl dgst -sha256 "$output"
sync "$output"
