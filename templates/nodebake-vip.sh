{# Runs on control-plane nodes of a cluster with a `vip`. #}
#!/bin/sh
set -eu
export PATH="$PATH:/usr/sbin:/sbin"
address={{ address }}
run=/run/nodebake-vip

holders() { ip -o address show to "$1" | while read -r _ name _; do echo "$name"; done; }

# A keepalived that was killed leaves the address behind.
release() { for name in $(holders "$address"); do ip address delete "$address/{{ 32 if tag else 128 }}" dev "$name"; done; }

find_interface() {
{% if interface %}
    echo {{ interface }}
{% else %}
    ip -o route get "$address" 2>/dev/null | sed -n '/ via /!s/.* dev \([^ ]*\).*/\1/p'
{% if own %}
    holders {{ own }}
{% endif %}
{% endif %}
}

case ${1:-} in
check)
    # kubeadm's certificate is not for 127.0.0.1, where nothing but this machine can answer.
    exec {{ kubectl | sh }} --kubeconfig={{ kubeconfig | sh }} --cache-dir="$run/kubectl" --request-timeout=4s \
        --server=https://127.0.0.1:{{ port }} --insecure-skip-tls-verify get --raw=/readyz >/dev/null 2>&1
    ;;
release) release ;;
run)
    release
    interface=$(find_interface | head -n 1)
    if [ -z "$interface" ]; then
        echo "no interface is on the segment of $address yet; if none will be, set cluster.vip.interface" >&2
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
    virtual_router_id {{ router_id }}
{% if tag %}
    authentication {
        auth_type PASS
        auth_pass {{ tag }}
    }
{% endif %}
    virtual_ipaddress {
        $address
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
