# shellcheck shell=bash
# On request. Kubernetes 1.33 to upgrade from, and etcd/VERSION/etcd.tar: etcd with etcdctl and no shell.

need base
# shellcheck source=tests/lab/parts/images.sh
source "$LAB_SOURCE/parts/images.sh"
# shellcheck source=tests/lab/kubernetes.sh
source "$LAB_SOURCE/kubernetes.sh"

# make_etcd VERSION SUITE
make_etcd() {
    local root
    quietly mmdebstrap --variant=extract --include=etcd-server,etcd-client "$2" "$SCRATCH/debian"
    new_root etcd
    # For its libraries, which Debian 13's build runs with too.
    add /usr/bin/etcd
    rm "$root/usr/bin/etcd"
    cp "$SCRATCH"/debian/usr/bin/etcd{,ctl} "$root/usr/local/bin/"
    [[ $(chroot "$root" /usr/local/bin/etcd --version) == *"Version: $1"$'\n'* ]] || die "$2 no longer has etcd $1"
    docker_archive "$root" "registry.k8s.io/etcd:$1-0" '{"Cmd": ["etcd"]}' etcd.tar
}

kubernetes 1.33
RECIPE="$(stamp images/1.34) $(stamp kubernetes/1.33)" entry images/1.33 make_images 1.33
RECIPE=$(stamp images/1.34) entry etcd/3.4.23 make_etcd 3.4.23 bookworm
RECIPE=$(stamp images/1.34) entry etcd/3.5.16 make_etcd 3.5.16 trixie
