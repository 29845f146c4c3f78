# shellcheck shell=bash
# The cases. The number before each is how often it is run.

# peer RUNS CASE PEER BASE FOLDER
peer() { measure "$1" "$2" "$PEERS" "$3" "$4" "$5" "out/node.${4##*.}"; }

# bake RUNS CASE ENGINE BASE [FLAG...]
bake() {
    measure "$1" "$2" "$NODEBAKE" bake --no-provenance --engine "$3" --base "$4" -o "out/node.${4##*.}" "${@:5}"
}

group_bake() { in_turn bake_round; }

bake_round() {
    peer 5 "raw, floor" floor base.raw payload
    bake 5 "raw, nodebake direct" direct base.raw
    measure 3 "raw, nodebake direct with checksums" "$NODEBAKE" bake --engine direct --base base.raw -o out/node.raw
    peer 3 "raw, debugfs" debugfs base.raw payload
    bake 3 "raw, nodebake guestfs" guestfs base.raw
    peer 3 "raw, virt-customize" virt-customize base.raw payload
    peer 1 "raw, guestfish tar-in" tar-in base.raw payload
    peer 1 "raw, guestfish second drive" second-drive base.raw payload
    peer 3 "qcow2, floor" floor base.qcow2 payload
    bake 3 "qcow2, nodebake direct" direct base.qcow2
    bake 3 "qcow2, nodebake guestfs" guestfs base.qcow2
    peer 1 "qcow2, virt-customize" virt-customize base.qcow2 payload
}

group_large() {
    prepare_large
    in_turn large_round
    rm -r large large.*
}

large_round() {
    peer 1 "10x raw, floor" floor large.raw large
    bake 1 "10x raw, nodebake direct" direct large.raw -f large.yaml
    bake 1 "10x raw, nodebake guestfs" guestfs large.raw -f large.yaml
    peer 1 "10x raw, virt-customize" virt-customize large.raw large
    bake 1 "10x qcow2, nodebake direct" direct large.qcow2 -f large.yaml
    bake 1 "10x qcow2, nodebake guestfs" guestfs large.qcow2 -f large.yaml
}

group_fleet() { in_turn fleet_round; }

fleet_round() {
    local workers
    for workers in 1 10 100; do
        fleet 3 "$workers thin, nodebake direct" direct "$workers" --thin
        fleet $((workers == 100 ? 3 : 1)) "$workers thin, nodebake guestfs" guestfs "$workers" --thin
    done
    fleet 1 "10 standalone, nodebake direct" direct 10
}

# fleet RUNS CASE ENGINE WORKERS [FLAG...]: from an empty state, so each node's certificates are issued too.
fleet() {
    due "$1" "$2" || return 0
    spec "$4" >fleet.yaml
    measure "$1" "$2" "$NODEBAKE" bake -f fleet.yaml --state out/state --no-provenance --all --limit 'w*' \
        --engine "$3" --base base.qcow2 -o out/nodes "${@:5}"
    record "$2" largest "$(stat --format %s out/nodes/w*.qcow2 | sort -n | awk 'END { print $1 / 2 ^ 20 }')"
}

group_archive() {
    "$NODEBAKE" render -o tree >log 2>&1 || die "$(<log)"
    in_turn archive_round
    rm -r tree
}

archive_round() {
    archive 3 "tar.gz, tar | pigz -6" bash -o pipefail -c 'tar -c -C tree . | pigz -6 >out/node.tar.gz && sync out/*'
    archive 3 "tar.gz, nodebake" "$NODEBAKE" render -o out/node.tar.gz
    archive 1 "tar.gz, nodebake on one processor" taskset --cpu-list "$(first_processor)" "$NODEBAKE" render -o out/node.tar.gz
}

first_processor() { awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status; }

archive() {
    due "$1" "$2" || return 0
    measure "$@"
    record "$2" largest "$(stat --format %s out/node.tar.gz | awk '{ print $1 / 2 ^ 20 }')"
    record "$2" digest "$(sha256sum <out/node.tar.gz | cut -d' ' -f1)"
}

EXPORTS=(vhd ova tar.gz raw.gz raw.xz raw.zst oci.tar)

group_export() {
    "$NODEBAKE" bake --no-provenance --engine direct --base base.raw -o disk.raw >log 2>&1 || die "$(<log)"
    in_turn export_round
    rm disk.raw
}

export_round() {
    local format runs
    for format in "${EXPORTS[@]}"; do
        runs=$([[ $format == raw.xz ]] && echo 1 || echo 3)
        measure "$runs" "export $format, usual tools" "${PEERS%/*}/exports.sh" "$format" disk.raw out
        measure "$runs" "export $format, nodebake" "$NODEBAKE" export --no-provenance disk.raw -o "out/node.$format"
    done
}

group_render() {
    "$NODEBAKE" render --skip-tags artifacts -o first.tar --force >log 2>&1 || die "$(<log)"
    in_turn render_round
}

render_round() {
    local workers
    measure 15 "render, one node" "$NODEBAKE" render --skip-tags artifacts -o out/node
    for workers in 250 500 1000; do
        due 3 "render, $workers workers" || continue
        spec "$workers" >fleet.yaml
        measure 3 "render, $workers workers" \
            "$NODEBAKE" render -f fleet.yaml --state out/state --all --skip-tags artifacts -o out/nodes
    done
}
