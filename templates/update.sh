#!/bin/sh
{
    # `apply` in an update's bundle: it brings a running node to what the bundle holds. After a stop
    # at any line, run it again. The braces make the shell refuse this file if it is truncated.
    set -eu
    umask 077
    export LC_ALL=C PATH="$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin"
    # An update goes on when its SSH connection ends.
    trap '' HUP

    if [ "$(id -u)" != 0 ]; then
        echo "run this as root" >&2
        exit 1
    fi
    cd "$(dirname "$0")"

    # Once the bundle has succeeded it holds no secrets. To run again, it borrows the node's own.
    if [ -s applied ]; then
        trap 'while IFS= read -r path; do rm -f "files$path"; done <secrets' EXIT
        while IFS= read -r path; do
            [ -e "files$path" ] || cp "$path" "files$path" 2>/dev/null || true
        done <secrets
    fi
    if ! sha256sum -c SHA256SUMS >/dev/null 2>&1; then
        echo "the bundle is damaged, or was not unpacked completely; copy it again" >&2
        exit 1
    fi

    # Each part reads the one before it.
    . ./update-run.sh
    exit
}
