#!/bin/bash
# Runs a program in a root directory of its own, so that it finds a node's files at their real paths.
#
#   isolate.sh ROOT PROGRAM ARG...
#
# Run it in new network and mount namespaces. With RUNTIME_SOCKET, a kubelet finds that socket as each runtime's.
set -euo pipefail
root=$1 program=$2
shift 2

ip link set lo up
# Servers bind to the node's address, which this network lacks.
echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind
[[ ! -d /proc/sys/net/ipv6 ]] || echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind

# The kubelet asks which filesystem its root is on.
[[ -z ${RUNTIME_SOCKET:-} ]] || mount --bind "$root" "$root"
for path in /dev /proc /sys /lib/x86_64-linux-gnu; do
    mkdir -p "$root$path"
    mount --rbind "$path" "$root$path"
done
mkdir -p "$root"/{etc,lib64,tmp}
cp -L /lib64/ld-linux-x86-64.so.2 "$root/lib64/"
printf '127.0.0.1 localhost\n' >"$root/etc/hosts"
touch "$root/program"
mount --bind "$program" "$root/program"

if [[ -n ${RUNTIME_SOCKET:-} ]]; then
    # A kubelet that starts would change this machine's sysctls and cgroups.
    mount --bind "$root/proc/sys" "$root/proc/sys"
    for path in "$root/proc/sys" $(findmnt --noheadings --list --submounts --output TARGET "$root/sys"); do
        mount -o remount,bind,ro "$path"
    done
    mount --bind /dev/null "$root/dev/kmsg"
    for path in /run/containerd/containerd.sock /var/run/crio/crio.sock /var/run/cri-dockerd.sock; do
        install -D /dev/null "$root$path"
        mount --bind "$RUNTIME_SOCKET" "$root$path"
    done
fi
exec chroot "$root" /program "$@"
