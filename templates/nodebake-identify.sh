{# Runs on generic nodes, before each start of the kubelet. #}
#!/bin/sh
# Settles this clone's name and address.
set -eu

# A name from DHCP or cloud-init is kept. Without one, every clone would claim the same node.
case "$(uname -n)" in
"" | "(none)" | localhost | localhost.* | debian | ubuntu | fedora)
    if [ -s /etc/machine-id ]; then source=/etc/machine-id; else source=/proc/sys/kernel/random/uuid; fi
    name={{ pool | sh }}-$(cut -c 1-8 "$source")
    echo "$name" >/etc/hostname
    hostname "$name" 2>/dev/null || echo "$name" >/proc/sys/kernel/hostname
    ;;
esac

# Prints the word that follows $1.
after() {
    sed -n "s|.* $1 \([^ /]*\).*|\1|p" | head -n 1
}

address_on() {
    ip -o "$1" address show dev "$2" scope global -tentative | after 'inet6\{0,1\}'
}

find_addresses() {
{% if api_address %}
    route=$(ip -o route get {{ api_address | sh }}) || return
{% else %}
    route=$(ip -o {{ families[0] }} route show default)
{% endif %}
    device=$(echo "$route" | after dev)
    [ -n "$device" ] || return
    addresses=$(echo "$route" | after src)
    case "$addresses" in "" | fe80:*) addresses=$(address_on {{ families[0] }} "$device") ;; esac
    [ -n "$addresses" ] || return
{% for family in families[1:] %}
    second=$(address_on {{ family }} "$device")
    # The second family's address gets twenty seconds to appear.
    [ -n "$second" ] || [ "$tries" -ge 20 ] || return
    addresses=$addresses${second:+,$second}
{% endfor %}
}

tries=0
until find_addresses; do
    tries=$((tries + 1))
    if [ "$tries" -ge 60 ]; then
        echo "nodebake-identify: no interface leads to the API server" >&2
        exit 1
    fi
    sleep 1
done

file={{ identity_file | sh }}
mkdir -p "${file%/*}"
echo "KUBELET_ADDRESS=--node-ip=$addresses" >"$file"
