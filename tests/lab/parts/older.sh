# shellcheck shell=bash
# The containerd of Debian 12 and of Debian 13, unpacked in older/SUITE, for their default configurations.

# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

get_older() {
    local suite
    for suite; do
        download_packages "$suite" containerd
        dpkg-deb --extract containerd_*.deb "$suite"
        rm containerd_*.deb
    done
}

entry older get_older bookworm trixie
