#!/bin/bash
# Installs and builds what the tests need, on Debian or Ubuntu. See docs/testing.md.
#
#   setup.sh           every part in parts/, but for those marked "# On request."
#   setup.sh PART...   those parts
set -euo pipefail
umask 022
# shellcheck source=tests/lab/lib.sh
source "$(dirname "$0")/lib.sh"

# Rust belongs to the user, so it is installed before and apart from what needs root.
install_rust() {
    if command -v cargo >/dev/null || [[ -x ${CARGO_HOME:-$HOME/.cargo}/bin/cargo ]]; then
        return
    fi
    say "installing Rust with rustup"
    curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs |
        sh -s -- -y --profile minimal --component clippy,rustfmt
}

if ((EUID != 0)); then
    sudo env PATH="$PATH:/usr/sbin:/sbin" NODEBAKE_LAB="$LAB" "$0" "$@"
    install_rust
    exit
fi

if (($# == 0)); then
    mapfile -t parts < <(cd "$LAB_SOURCE/parts" && grep -L '^# On request\.' -- *.sh)
    set -- "${parts[@]%.sh}"
fi
packages ca-certificates curl gcc libc6-dev make
need "$@"
[[ -n ${SUDO_USER:-} ]] || install_rust
