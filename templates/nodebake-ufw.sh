#!/bin/sh
# Accepts the traffic of this Kubernetes node. ufw runs this script each time that it has loaded its own rules.
set -euf
export PATH="$PATH:/usr/sbin:/sbin"

# ufw empties its chains when it stops, which removes these rules too.
[ "${1:-}" = start ] || exit 0

# IPV4_RULES and IPV6_RULES have a line for each rule: a chain of ufw, and the arguments that match the packets.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-ufw"

# accept PROGRAM RULES
accept() {
    printf '%s\n' "$2" | while read -r rule; do
        # shellcheck disable=SC2086
        "$1" -w -C $rule -j ACCEPT 2>/dev/null || "$1" -w -A $rule -j ACCEPT
    done
}

accept iptables "$IPV4_RULES"
# ufw has no chains for IPv6 if the kernel or ufw's own settings turn it off.
if ip6tables -w -S ufw6-before-input >/dev/null 2>&1; then accept ip6tables "$IPV6_RULES"; fi
