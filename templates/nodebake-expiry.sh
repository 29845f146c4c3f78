#!/bin/sh
# Warns once a day about each certificate that expires soon. With `once`, it checks a single time.
set -eu

# CERTIFICATES has a line for each certificate, with the arguments of `check`.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-expiry"

# check NAME WARN_FROM END REMEDY, with the times in seconds since 1970.
check() {
    now=$(date +%s)
    if [ "$now" -ge "$3" ]; then
        echo "the certificate $1 has expired. Run 'nodebake certs $4', and update this node"
    elif [ "$now" -ge "$2" ]; then
        echo "the certificate $1 expires in $((($3 - now) / 86400)) days. Run 'nodebake certs $4', and update this node"
    fi
}

while :; do
    printf '%s\n' "$CERTIFICATES" | while read -r name warn_from end remedy && [ -n "$name" ]; do
        check "$name" "$warn_from" "$end" "$remedy"
    done
    [ "${1:-}" != once ] || exit 0
    sleep 86400
done
