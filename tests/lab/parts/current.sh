# shellcheck shell=bash
# The newest containerd and etcd that Debian has, from its testing suite. They run on Debian 12's libc.
#
#   current/containerd.deb      current/containerd.version
#   current/root/               current/etcd.version

# shellcheck source=tests/lab/debian.sh
source "$LAB_SOURCE/debian.sh"

get_current() {
    local name
    download_packages "$1" containerd etcd-client etcd-server
    for name in *.deb; do dpkg-deb --extract "$name" root; done
    mv containerd_*.deb containerd.deb
    dpkg-deb --field containerd.deb Version | grep -oE '^[0-9.]+' >containerd.version
    dpkg-deb --field etcd-server_*.deb Version | grep -oE '^[0-9.]+' >etcd.version
    rm etcd-*.deb
}

entry current get_current forky
