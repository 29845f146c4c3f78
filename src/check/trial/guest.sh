#!/bin/sh
# Runs in the copy that `nodebake try` boots, and in no image. It sends the journal to one virtio port.
# From another it reads calls of the functions below, and answers each with its status and output.
# shellcheck disable=SC2154,SC2317
set -u
# shellcheck source=/dev/null
. /etc/nodebake-try/settings
PATH=$bin_dir:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/run/nodebake-try KUBECONFIG="$kubeconfig"

# Repeats a command until it succeeds. Each new error message goes to the journal.
retry() {
    told=
    until said=$("$@" 2>&1); do
        [ "$said" = "$told" ] || echo "waiting: $said" | tail -n 2 >&4
        told=$said
        sleep 2
    done
    [ -z "$said" ] || echo "$said"
}

kube() { kubectl --namespace=kube-system "$@"; }
listens() { grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; }

booted() { retry systemctl is-active --quiet basic.target; }

# Sets `device` and `found` to the first interface that has this address. An empty argument matches any IPv4 address.
find_address() {
    while read -r _ device family found _; do
        found=${found%/*}
        case $device in cni* | docker* | kube-*) continue ;; esac
        [ "$found" != "$1" ] && [ "$1$family" != inet ] || return 0
    done <<LIST
$(ip -o address show scope global)
LIST
    echo "no interface has ${1:-an address}; there are: $(ip -brief address | tr -s ' \n' ' ')"
    return 1
}

# On a network with no way out, qemu's DHCP server names no router. Without a default route, the kernel refuses a
# connection to another subnet before any rule can forward it.
hold_default_route() {
    [ -z "$(ip route show default)" ] || return 0
    find_address "" >/dev/null && ip route add default via "$gateway" dev "$device" onlink
}

# Where a site's DHCP server would give the node its own address, it is added here.
hold_address() {
    if [ "$is_static" = true ] || [ -z "$address" ]; then
        find_address "$address"
    elif ! find_address "$address" >/dev/null; then
        find_address "" && ip address add "$address/$prefix" dev "$device"
    fi
}

print_address() { hold_address && find_address "$address" && echo "$found"; }

network() {
    command -v ip >/dev/null || { echo "the image does not have the ip command; install iproute2" && return 1; }
    retry print_address
    [ "$is_static" = false ] || return 0
    hold_default_route
    # A network manager that starts again removes the addresses and routes that it does not know.
    while sleep 5; do hold_address && hold_default_route; done >/dev/null 2>&1 &
}

# qemu's gateway hears the whole segment, and resets each connection that it does not know, in the peer's name.
ignore_gateway() { iptables -w -t raw -I PREROUTING ! -s "$gateway" -m mac --mac-source "$gateway_mac" -j DROP; }

# meet OWN PEER: stands in for the site's router if the peer is on another subnet, and then says so.
meet() {
    find_address "$1" || return
    if ip -o route get "$2" 2>/dev/null | grep -qv ' via '; then return; fi
    ip route replace "$2" dev "$device" src "$1" && echo apart
}

# balance HOST PORT TARGET: stands in for the site's balancer.
balance() {
    host=$1 tool=iptables
    case $host in
    *:*) tool=ip6tables ;;
    *[!0-9.]*) host=192.0.2.1 && echo "$host $1" >>/etc/hosts ;;
    esac
    "$tool" -w -t nat -I OUTPUT -d "$host" -p tcp --dport "$2" -j DNAT --to-destination "$3"
}

has_runtime() {
    systemctl is-failed --quiet nodebake-images && return
    systemctl is-active --quiet containerd crio docker || return
    [ ! -e /etc/systemd/system/nodebake-images.service ] || systemctl is-active --quiet nodebake-images
}

runtime() {
    retry has_runtime
    ! systemctl is-failed --quiet nodebake-images || { echo "the images were not imported" && return 1; }
}

is_set_up() { [ -z "$(systemctl list-jobs --no-legend cloud-final.service)" ]; }

# set_up init|join CONFIGURATION: runs kubeadm, unless the user data has run it already.
set_up() {
    retry is_set_up
    [ ! -e /etc/kubernetes/kubelet.conf ] || return 0
    mkdir -p /etc/kubernetes/patches
    printf %s "$2" | base64 -d >"$HOME/kubeadm.yaml"
    kubeadm "$1" --config "$HOME/kubeadm.yaml"
}

# Prints the kubelet's PID if it still runs 5 seconds after it listens, as it may listen and then exit.
is_steady() {
    listens 10248 || listens 10250 || return
    pid=$(systemctl show --property=MainPID --value kubelet)
    sleep 5
    [ -d "/proc/$pid" ] && echo "$pid"
}

# Prints the node's name.
kubelet() {
    name=$(tr '\0' '\n' <"/proc/$(retry is_steady)/cmdline" | sed -n 's/^--hostname-override=//p' | tail -n 1)
    echo "${name:-$(uname -n)}" | tr '[:upper:]' '[:lower:]'
}

api() {
    retry listens "$api_port"
    retry kube get --raw=/readyz --request-timeout=30s
}

node() { retry kube wait --for=condition=Ready --timeout=30s "node/$1"; }

apply() { printf %s "$1" | kube apply --validate=false --filename=-; }

# pod NAME MANIFEST: prints its UID and address.
pod() {
    retry apply "$2" >/dev/null
    retry kube wait --for=condition=Ready --timeout=30s "pod/$1" --output='jsonpath={.metadata.uid} {.status.podIP}'
}

process_of() { grep -ls "$(echo "$1" | tr - .)" /proc/[0-9]*/cgroup | head -n 1 | cut -d / -f 3; }

# knock UID ADDRESS: connects from within that pod. Nothing listens there, so a refused connection means success.
knock() {
    answer=$(nsenter --net --target "$(process_of "$1")" kubectl --server="https://$2" get --raw=/ --request-timeout=5s 2>&1)
    case $answer in *refused*) ;; *) echo "$answer" && return 1 ;; esac
}

# Whether that pod has refused a connection, and so was what answered.
has_answered() {
    count=$(grep '^Tcp: [0-9]' "/proc/$(process_of "$1")/net/snmp" | cut -d ' ' -f 15)
    [ "${count:-0}" -gt 0 ] || { echo "the other pod saw no packet" && return 1; }
}

api_service() { retry kubectl get service kubernetes --namespace=default --output='jsonpath={.spec.clusterIP}'; }

# connect UID ADDRESS PORT: opens a TCP connection from within that pod.
connect() { nsenter --net --target "$(process_of "$1")" timeout 10 bash -c ": </dev/tcp/$2/$3"; }

# look_up UID NAME ADDRESS: asks that pod's name server, from within that pod.
look_up() {
    pid=$(process_of "$1")
    answer=$(nsenter --net --target "$pid" unshare --mount sh -c \
        "mount -t tmpfs tmpfs /etc && cp /proc/$pid/root/etc/resolv.conf /etc/ && getent --service=dns hosts $2.")
    [ "${answer%% *}" = "$3" ] || { echo "$2 resolves to ${answer:-nothing}" && return 1; }
}

pod_logs() {
    for log in /var/log/pods/*/*/*.log; do
        head -v -n 2 "$log" && tail -n +3 "$log" | tail -n 40
    done
}

port() {
    for name in /sys/class/virtio-ports/*/name; do
        [ "$(cat "$name")" = "nodebake.$1" ] && name=${name%/name} && echo "/dev/${name##*/}" && return
    done
    return 1
}

exec 4>&2
mkdir -p "$HOME"
modprobe virtio_console
journalctl --follow --no-tail --boot --output=short-monotonic --no-hostname >"$(retry port journal)" &
exec 3<>"$(retry port control)"
echo hello >&3
while read -r id call <&3; do
    {
        said=$(eval "$call" 2>&1 </dev/null 3>&-)
        echo "$id $? $(printf %s "$said" | tail -c 1000000 | base64 -w 0)" >&3
    } &
done
wait
