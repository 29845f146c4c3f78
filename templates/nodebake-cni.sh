#!/bin/sh
# Links the CNI plugins of the distribution's package into the directory where the runtime looks.
# It runs before each start of the kubelet, on a node whose base nodebake has not seen.
set -eu
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-cni"

for plugin in $PLUGINS; do
    for packaged in /usr/lib/cni /usr/libexec/cni; do
        if [ -x "$packaged/$plugin" ] && [ ! -e "$CNI_BIN/$plugin" ]; then
            mkdir -p "$CNI_BIN"
            ln -sf "$packaged/$plugin" "$CNI_BIN/$plugin"
        fi
    done
done
