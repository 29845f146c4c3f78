#!/bin/bash
# Runs a program in a root directory of its own, so that it finds a node's files at their real paths.
#
#   isolate.sh ROOT PROGRAM ARG...
#
# Run it in new network and mount namespaces.
set -euo pipefail
root=$1 program=$2
shift 2

ip link set lo up
# Servers bind to the node's address, which this network lacks.
echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind
[[ ! -d /proc/sys/net/ipv6 ]] || echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind

for path in /dev /proc /sys /lib/x86_64-linux-gnu; do
    mkdir -p "$root$path"
    mount --rbind "$path" "$root$path"
done
mkdir -p "$root"/{etc,lib64,tmp}
cp -L /lib64/ld-linux-x86-64.so.2 "$root/lib64/"
printf '127.0.0.1 localhost\n' >"$root/etc/hosts"
touch "$root/program"
mount --bind "$program" "$root/program"
exec chroot "$root" /program "$@"
