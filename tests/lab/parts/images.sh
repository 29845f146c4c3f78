# shellcheck shell=bash
# Container image archives, images/MINOR/*.tar, built from real programs under the names that nodebake asks for.
# The tags of pause, CoreDNS and nginx are the defaults, not the versions inside: see docs/testing.md.

need tools kubernetes current
packages libcap2-bin
# shellcheck source=tests/lab/archive.sh
source "$LAB_SOURCE/archive.sh"

# Unpacked, not installed, so that no etcd or nginx starts on the host.
get_userland() {
    quietly mmdebstrap --variant=extract \
        --include=busybox-static,conntrack,etcd-client,etcd-server,iptables,libnginx-mod-stream,netbase,nginx bookworm root
}

get_coredns() { programs "coredns=$1" download_coredns coredns; }

download_coredns() {
    download "https://github.com/coredns/coredns/releases/download/v$COREDNS/coredns_${COREDNS}_linux_amd64.tgz" "$SCRATCH/tgz"
    tar --extract --no-same-owner --file "$SCRATCH/tgz" coredns
}

# new_root NAME: starts an image, in $root.
new_root() {
    root=$SCRATCH/$1
    mkdir -p "$root"/{etc,run,tmp,usr/local/bin}
    chmod 1777 "$root/tmp"
    printf 'root:x:0:0::/:/bin/false\nnobody:x:65534:65534::/:/bin/false\n' >"$root/etc/passwd"
    printf 'root:x:0:\nnogroup:x:65534:\n' >"$root/etc/group"
}

# add PATH...: copies files of the userland into the image, with the libraries that they load.
add() {
    local userland=$LAB/userland/root loader=/lib64/ld-linux-x86-64.so.2 path
    {
        printf '%s\n' "$@" "$loader"
        for path; do
            chroot "$userland" "$loader" --list "$path" 2>/dev/null | awk '$2 == "=>" { print $3 }' || true
        done
    } | sort -u | cut -c2- | xargs chroot "$userland" /bin/busybox tar -ch | tar --extract --directory "$root"
}

add_busybox() {
    install -D "$LAB/userland/root/bin/busybox" "$root/bin/busybox"
    local applet
    for applet; do ln -s busybox "$root/bin/$applet"; done
}

add_iptables() {
    local extensions name
    mapfile -t extensions < <(cd "$LAB/userland/root" && printf '/%s\n' usr/lib/x86_64-linux-gnu/xtables/lib{xt,ipt,ip6t}_*.so)
    add /usr/sbin/xtables-nft-multi /usr/sbin/conntrack /etc/protocols "${extensions[@]}"
    for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$root/usr/sbin/$name"; done
}

# make_etcd DEBIAN_ROOT: etcd.tar, with that root's etcd and etcdctl, and no shell.
make_etcd() {
    local root version
    new_root etcd
    # For the libraries that every build of etcd loads.
    add /usr/bin/etcd
    rm "$root/usr/bin/etcd"
    cp "$1"/usr/bin/etcd{,ctl} "$root/usr/local/bin/"
    version=$(chroot "$root" /usr/local/bin/etcd --version | sed -n 's/^etcd Version: //p')
    docker_archive "$root" "registry.k8s.io/etcd:$version-0" '{"Cmd": ["etcd"]}' etcd.tar
}

make_images() {
    local bin=$LAB/kubernetes/$1/bin version defaults name root
    version=$(<"$LAB/kubernetes/$1/version")
    defaults=$(unshare --net "$bin/kubeadm" config images list --kubernetes-version "$version" 2>/dev/null | sed 's|^k8s.gcr.io|registry.k8s.io|')

    for name in kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
        new_root "$name"
        cp "$bin/$name" "$root/usr/local/bin/"
        # Some builds need the loader although they load no library.
        add /etc/protocols
        [[ $name != kube-proxy ]] || add_iptables
        docker_archive "$root" "registry.k8s.io/$name:$version" '{}' "$name.tar"
    done

    new_root pause
    add_busybox sleep
    docker_archive "$root" "$(grep /pause: <<<"$defaults")" \
        '{"User": "65535:65535", "Entrypoint": ["/bin/sleep", "2147483647"]}' pause.tar

    if [[ $1 == 1.22 ]]; then
        make_etcd "$LAB/userland/root"
    else
        make_etcd "$LAB/current/root"
    fi

    # Like the official image since 1.11: not root, and with a file capability for port 53.
    new_root coredns
    cp "$LAB/coredns/coredns" "$root/"
    setcap cap_net_bind_service=+ep "$root/coredns"
    oci_archive "$root" "$(grep /coredns: <<<"$defaults")" '{"User": "65532:65532", "Entrypoint": ["/coredns"]}' coredns.tar

    new_root nginx
    add /usr/sbin/nginx /usr/lib/nginx/modules/ngx_stream_module.so
    mkdir -p "$root"/{etc/nginx,etc/nginx-modules,var/lib/nginx,var/log/nginx}
    echo 'load_module /usr/lib/nginx/modules/ngx_stream_module.so;' >"$root/etc/nginx-modules/stream.conf"
    docker_archive "$root" docker.io/library/nginx:1.30.1-alpine '{"Cmd": ["nginx", "-g", "daemon off;"]}' nginx.tar

    new_root busybox
    add_busybox cat hostname httpd nslookup sh sleep timeout wget
    oci_archive "$root" docker.io/library/busybox:1.35.0 '{"Cmd": ["sh"]}' busybox.tar
}

COREDNS=1.8.4
entry userland get_userland
entry coredns get_coredns "$COREDNS"
for minor in 1.34 1.22; do
    RECIPE="$(cat "$LAB_SOURCE"/{archive.sh,parts/images.sh}) $(stamp userland) $(stamp current) $(stamp coredns) $(stamp "kubernetes/$minor")" \
        entry "images/$minor" make_images "$minor"
done
