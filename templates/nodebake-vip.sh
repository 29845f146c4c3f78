#!/bin/sh
# Has keepalived hold `cluster.vip` while this control-plane node's API server is ready.
set -eu
export PATH="$PATH:/usr/sbin:/sbin"

# INTERFACE is empty unless the spec names one. TAG is empty for IPv6, where VRRP has no authentication.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-vip"

run=/run/nodebake-vip

holders() { ip -o address show to "$1" | while read -r _ name _; do echo "$name"; done; }

# A keepalived that was killed leaves the address behind.
release() { for name in $(holders "$ADDRESS"); do ip address delete "$ADDRESS/$PREFIX_LENGTH" dev "$name"; done; }

find_interface() {
    if [ -n "$INTERFACE" ]; then
        echo "$INTERFACE"
        return
    fi
    ip -o route get "$ADDRESS" 2>/dev/null | sed -n '/ via /!s/.* dev \([^ ]*\).*/\1/p'
    if [ -n "$OWN_ADDRESS" ]; then holders "$OWN_ADDRESS"; fi
}

authentication() {
    [ -z "$TAG" ] || printf 'authentication {\n        auth_type PASS\n        auth_pass %s\n    }' "$TAG"
}

case ${1:-} in
check)
    # kubeadm's certificate is not for 127.0.0.1, where nothing but this machine can answer.
    exec "$KUBECTL" --kubeconfig="$ADMIN_KUBECONFIG" --cache-dir="$run/kubectl" --request-timeout=4s \
        --server="https://127.0.0.1:$API_PORT" --insecure-skip-tls-verify get --raw=/readyz >/dev/null 2>&1
    ;;
release) release ;;
run)
    release
    interface=$(find_interface | head -n 1)
    if [ -z "$interface" ]; then
        echo "no interface is on the segment of $ADDRESS yet; if none will be, set cluster.vip.interface" >&2
        exit 1
    fi
    cat >"$run/keepalived.conf" <<CONF
global_defs {
    script_user root
    vrrp_garp_master_refresh 30
}
vrrp_script api_is_ready {
    script "$0 check"
    interval 2
    timeout 5
    fall 2
    init_fail
}
vrrp_instance api {
    state BACKUP
    nopreempt
    interface $interface
    virtual_router_id $ROUTER_ID
    $(authentication)
    virtual_ipaddress {
        $ADDRESS
    }
    track_script {
        api_is_ready
    }
}
CONF
    exec keepalived --dont-fork --log-console --no-syslog --vrrp --use-file "$run/keepalived.conf" \
        --pid "$run/keepalived.pid" --vrrp_pid "$run/vrrp.pid"
    ;;
*)
    echo "Usage: $0 run|check|release" >&2
    exit 2
    ;;
esac
