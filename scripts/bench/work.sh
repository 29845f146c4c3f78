# shellcheck shell=bash
# What the cases work on, made in the current directory.

LAB=${NODEBAKE_LAB:-/var/cache/nodebake-lab}
MINOR=1.34

prepare() {
    local free archive
    free=$(df --output=avail --block-size=1G . | tail -n 1)
    ((free >= 20)) || die "$PWD has ${free// /} GiB free, and 20 are needed; set BENCH_DIR"
    cp --sparse=always "$LAB"/base/base.{raw,qcow2} .
    mkdir -p payload/{bin,images}
    cp "$LAB/kubernetes/$MINOR"/bin/{kubelet,kubectl} payload/bin/
    for archive in kube-{apiserver,controller-manager,scheduler,proxy} etcd pause; do
        cp "$LAB/images/$MINOR/$archive.tar" payload/images/
    done
    tar --create --file payload.tar payload
    record payload size "$(du --summarize --apparent-size --block-size=1M payload | cut -f1)"
    spec 0 >nodebake.yaml

    # This also builds the appliance, so that no case pays for that. Peers get the same qemu as nodebake.
    export LIBGUESTFS_BACKEND=direct
    "$NODEBAKE" doctor >doctor.txt || die "this machine cannot bake:"$'\n'"$(<doctor.txt)"
    if grep -q emulated doctor.txt; then
        export LIBGUESTFS_BACKEND_SETTINGS=force_tcg
    fi
}

# spec WORKERS: a control-plane node, cp, that takes the whole payload, and workers from w1 on.
spec() {
    local number
    cat <<YAML
apiVersion: nodebake/v1
kubernetes: {version: $(<"$LAB/kubernetes/$MINOR/version")}
cluster: {name: bench, podSubnet: 10.64.0.0/13, etcd: {version: 3.4.23}}
artifacts: {binaries: payload/bin, images: [payload/images]}
nodes:
  cp: {roles: [control-plane, worker], address: 10.77.0.11}
YAML
    for ((number = 1; number <= $1; number++)); do
        echo "  w$number: {roles: [worker], address: 10.78.$((number / 250)).$((number % 250 + 1))}"
    done
}

# Ten times the payload in large/, large.yaml, which adds the nine copies to cp, and an 8 GiB base for them.
prepare_large() {
    local copy file
    mkdir large
    for copy in {0..9}; do
        for file in payload/*/*; do
            cp "$file" "large/$copy-${file##*/}"
        done
    done
    {
        spec 0
        printf 'defaults:\n  files:\n'
        for file in large/[1-9]*; do
            echo "    - {path: /opt/$file, source: $file}"
        done
    } >large.yaml

    dd if=base.raw of=root bs=1M skip=1 conv=sparse status=none
    resize2fs -f root 8191M >/dev/null 2>&1
    dd if=base.raw of=large.raw bs=1M count=1 status=none
    dd if=root of=large.raw bs=1M seek=1 conv=sparse status=none
    truncate --size 8G large.raw
    echo ', +' | sfdisk --quiet -N 1 large.raw >/dev/null
    qemu-img convert -f raw -O qcow2 large.raw large.qcow2
    rm root
}
