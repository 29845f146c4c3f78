#!/bin/sh
# The first process of a node under systemd-nspawn: all that a container needs and a machine does not.
# It writes only to /run and /dev, never to the node's own files.
set -eu

# /proc/sys stays read-only. The kubelet insists on these machine-wide values, so it is shown plain files.
mkdir /run/sysctl
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"/run/sysctl/${key##*/}"
    mount --bind "/run/sysctl/${key##*/}" "/proc/sys/$key"
done

# Of the node's sysctl files, only the network's settings belong to the container.
units=/run/systemd/system
mkdir -p $units/systemd-sysctl.service.d
printf '[Service]\nExecStart=\nExecStart=/lib/systemd/systemd-sysctl --prefix=/net\n' \
    >$units/systemd-sysctl.service.d/container.conf
for unit in systemd-binfmt.service systemd-modules-load.service proc-sys-fs-binfmt_misc.automount \
    systemd-remount-fs.service console-getty.service; do
    ln -s /dev/null $units/$unit
done

ln -s console /dev/kmsg
mount --make-rshared /
findmnt --noheadings --list --types cgroup --output TARGET | while read -r hierarchy; do
    mount -o remount,bind,rw "$hierarchy"
done

while [ $# -gt 0 ]; do
    ip link set host0 up
    ip address add "$1" dev host0
    ip route add default via "$2"
    shift 2
done
exec /lib/systemd/systemd
