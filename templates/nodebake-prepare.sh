#!/bin/sh
# chkconfig: 2345 94 06
# description: Prepares the node for the kubelet
### BEGIN INIT INFO
# Provides:          nodebake-prepare
# Required-Start:    $local_fs $remote_fs $network
# Required-Stop:
# Should-Start:      containerd crio docker cri-docker
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
# Short-Description: Prepares the node for the kubelet
### END INIT INFO

# This is /etc/init.d/nodebake-prepare. Under sysvinit it starts what has a unit of its own under systemd.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-prepare"

# background NAME [ARGUMENT]: starts one of nodebake's scripts, in place of its earlier run.
background() {
    pid_file=/run/nodebake/$1.pid
    if [ -s "$pid_file" ] && grep -qs "$1" "/proc/$(cat "$pid_file")/cmdline"; then kill "$(cat "$pid_file")"; fi
    [ -x "$BIN/$1" ] || return 0
    mkdir -p /run/nodebake
    setsid "$BIN/$1" ${2:+"$2"} </dev/null &
    echo $! >"$pid_file"
}

prepare() {
    # The bridge sysctls exist only once their module is loaded.
    xargs modprobe -a <"$MODULES_FILE"
    sysctl -q -e -p "$SYSCTL_FILE"
    if command -v ssh-keygen >/dev/null; then ssh-keygen -A; fi
    if [ -x "$BIN/nodebake-storage-ids" ]; then "$BIN/nodebake-storage-ids"; fi
    if [ -x "$BIN/nodebake-site" ]; then "$BIN/nodebake-site"; fi
    if [ -x "$BIN/nodebake-cni" ]; then "$BIN/nodebake-cni"; fi
    if [ -x "$BIN/nodebake-images" ]; then "$BIN/nodebake-images"; fi
    background nodebake-expiry
    background nodebake-routes
    "$IS_CONTROL_PLANE" || return 0
    if [ -x "$BIN/nodebake-disk" ]; then "$BIN/nodebake-disk"; fi
    background nodebake-etcd run
    background nodebake-apply
}

case "${1:-}" in
start | restart | force-reload) prepare >>/var/log/nodebake.log 2>&1 ;;
stop | status) ;;
*)
    echo "Usage: $0 start" >&2
    exit 2
    ;;
esac
