#!/bin/bash
# Installs the plugin where this user's Packer finds it. See docs/packer.md.
#
#   install-plugin.sh [PLUGIN]   without PLUGIN, builds it first
set -euo pipefail

# Packer files plugins under an address. Nothing is ever fetched from this one.
address=nodebake.local/nodebake/nodebake
export CHECKPOINT_DISABLE=1

if ! command -v packer >/dev/null; then
    echo "install-plugin: packer is not on PATH; install Packer 1.9 or later first" >&2
    exit 1
fi

plugin=${1:-}
if [[ -z $plugin ]]; then
    cd "$(dirname "$0")/.."
    cargo build --locked --release --bin packer-plugin-nodebake
    plugin=${CARGO_TARGET_DIR:-target}/release/packer-plugin-nodebake
fi
plugin=$(realpath "$plugin")

if [[ $(packer plugins install -h 2>&1) == *-path* ]]; then
    exec packer plugins install --force --path "$plugin" "$address"
fi

# Packer 1.9 cannot install a local file, but finds one that is laid out in the same way.
if [[ -n ${PACKER_PLUGIN_PATH:-} ]]; then
    plugins=${PACKER_PLUGIN_PATH%%:*}
elif [[ -n ${PACKER_CONFIG_DIR:-} || -d $HOME/.packer.d ]]; then
    plugins=${PACKER_CONFIG_DIR:-$HOME}/.packer.d/plugins
else
    plugins=${XDG_CONFIG_HOME:-$HOME/.config}/packer/plugins
fi
version=$("$plugin" --version)
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
file=$plugins/$address/packer-plugin-nodebake_v${version##* }_x5.0_linux_$arch
install -D "$plugin" "$file"
sha256sum <"$file" | head -c 64 >"${file}_SHA256SUM"
echo "Installed $file"
