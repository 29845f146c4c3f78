# shellcheck shell=bash
# On request. Wine, which starts the baked services, and Rust's library for Windows, for the stand-in that they run.

need windows
packages wine wine64

# Rust belongs to the user who asked for the set-up.
add_target=(rustup target add x86_64-pc-windows-msvc)
if [[ -n ${SUDO_USER:-} ]]; then
    home=$(getent passwd "$SUDO_USER" | cut -d: -f6)
    quietly sudo --set-home --user "$SUDO_USER" env PATH="$PATH:$home/.cargo/bin" "${add_target[@]}"
else
    PATH=$PATH:$HOME/.cargo/bin quietly "${add_target[@]}"
fi
