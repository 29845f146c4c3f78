#!/bin/sh
# Keeps an interface listening to its IPv6 router. ifupdown runs this script with the interface's name in IFACE.
cd "/proc/sys/net/ipv6/conf/${IFACE:?}" 2>/dev/null || exit 0

# With the value 1 the kernel listens only while it does not forward, and a node forwards. A value of 0 stays.
if [ "$(cat accept_ra)" = 1 ]; then echo 2 >accept_ra; fi
