#!/bin/sh
# Chooses this clone's name and address. It runs on generic nodes, before each start of the kubelet.
set -eu

# A family is -4 or -6. SECOND_FAMILY is empty without dual stack, and API_ADDRESS is empty if the API has only a name.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-identify"

# A name from DHCP or cloud-init is kept. Without one, every clone would claim the same node.
case "$(uname -n)" in
"" | "(none)" | localhost | localhost.* | debian | ubuntu | fedora)
    if [ -s /etc/machine-id ]; then source=/etc/machine-id; else source=/proc/sys/kernel/random/uuid; fi
    name=$POOL-$(cut -c 1-8 "$source")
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
    if [ -n "$API_ADDRESS" ]; then
        route=$(ip -o route get "$API_ADDRESS") || return
    else
        route=$(ip -o "$FIRST_FAMILY" route show default)
    fi
    device=$(echo "$route" | after dev)
    [ -n "$device" ] || return
    addresses=$(echo "$route" | after src)
    case "$addresses" in "" | fe80:*) addresses=$(address_on "$FIRST_FAMILY" "$device") ;; esac
    [ -n "$addresses" ] || return
    [ -n "$SECOND_FAMILY" ] || return 0
    second=$(address_on "$SECOND_FAMILY" "$device")
    # The second family's address gets twenty seconds to appear.
    [ -n "$second" ] || [ "$tries" -ge 20 ] || return
    addresses=$addresses${second:+,$second}
}

tries=0
until find_addresses; do
    tries=$((tries + 1))
    if [ "$tries" -ge 60 ]; then
        echo "nodebake-identify: no interface has a route to the API server" >&2
        exit 1
    fi
    sleep 1
done

mkdir -p "${IDENTITY_FILE%/*}"
echo "KUBELET_ADDRESS=--node-ip=$addresses" >"$IDENTITY_FILE"
