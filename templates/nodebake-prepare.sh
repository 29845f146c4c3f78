{# /etc/init.d/nodebake-prepare, on both families. #}
#!/bin/sh
# chkconfig: 2345 94 06
# description: Prepares the node for the kubelet
### BEGIN INIT INFO
# Provides:          nodebake-prepare
# Required-Start:    $local_fs $remote_fs $network
# Required-Stop:
# Should-Start:      {{ runtime_services | join(" ") }}
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
# Short-Description: Prepares the node for the kubelet
### END INIT INFO

PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH
bin={{ paths.bin | sh }}

# background NAME [ARGUMENT]: starts one of nodebake's scripts, in place of its earlier run.
background() {
    pid_file=/run/nodebake/$1.pid
    if [ -s "$pid_file" ] && grep -qs "$1" "/proc/$(cat "$pid_file")/cmdline"; then kill "$(cat "$pid_file")"; fi
    [ -x "$bin/$1" ] || return 0
    mkdir -p /run/nodebake
    setsid "$bin/$1" ${2:+"$2"} </dev/null &
    echo $! >"$pid_file"
}

prepare() {
    # The bridge sysctls exist only once their module is loaded.
    xargs modprobe -a <{{ modules_file | sh }}
    sysctl -q -e -p {{ sysctl_file | sh }}
    if command -v ssh-keygen >/dev/null; then ssh-keygen -A; fi
    if [ -x "$bin/nodebake-storage-ids" ]; then "$bin/nodebake-storage-ids"; fi
    if [ -x "$bin/nodebake-site" ]; then "$bin/nodebake-site"; fi
    if [ -x "$bin/nodebake-cni" ]; then "$bin/nodebake-cni"; fi
    if [ -x "$bin/nodebake-images" ]; then "$bin/nodebake-images"; fi
    background nodebake-expiry
    background nodebake-routes
{% if control_plane %}
    if [ -x "$bin/nodebake-disk" ]; then "$bin/nodebake-disk"; fi
    background nodebake-etcd run
    background nodebake-apply
{% endif %}
}

case "${1:-}" in
start | restart | force-reload) prepare >>/var/log/nodebake.log 2>&1 ;;
stop | status) ;;
*)
    echo "Usage: $0 start" >&2
    exit 2
    ;;
esac
