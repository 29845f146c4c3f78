#!/bin/bash
# Boots a node's root filesystem under systemd-nspawn, and prints the process ID of its init.
#
#   node.sh NAME ROOT [ADDRESS/PREFIX GATEWAY]...
#
# ROOT is a directory, or a raw disk laid out like the lab's base. An address stands in for DHCP.
# If there is a file ROOT.data, the node has it as the disk /dev/vdb.
# Run it as root, in a network namespace with a bridge br0 and in a mount namespace of its own.
# The node is killed when standard input closes, so it cannot outlive the test that started it.
set -euo pipefail
name=$1 root=$2
here=$(dirname "$0")
groups=() disks=()

# The kubelet must find only its own cgroups, so the node starts in a new child of each of ours.
enter_child_cgroups() {
    local controllers path parent file
    while IFS=: read -r _ controllers path; do
        controllers=${controllers#name=}
        parent=/sys/fs/cgroup/${controllers:-unified}${path%/}
        [[ -d $parent ]] || continue
        mkdir "$parent/nodebake-$$"
        for file in cpuset.cpus cpuset.mems; do
            [[ $controllers != cpuset ]] || cat "$parent/$file" >"$parent/nodebake-$$/$file"
        done
        groups+=("$parent/nodebake-$$")
    done </proc/self/cgroup
}

start() {
    local group launcher=()
    for group in "${groups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
    # With cgroup v2 only the host's systemd can hand down controllers.
    ((${#groups[@]})) || launcher=(systemd-run --quiet --scope --property Delegate=yes)
    exec "${launcher[@]}" systemd-nspawn --quiet --directory "$root" --machine "$name" --register=no --keep-unit \
        --network-bridge=br0 --capability=all --system-call-filter='@keyring bpf' --resolv-conf=off --timezone=off \
        --link-journal=no --console=read-only "${disks[@]}" --bind-ro="$here/node-init.sh:/run/node-init" /run/node-init "$@"
}

# Of nspawn's children, the one that is process 1 in its own namespace.
init_pid() {
    local child
    for child in $(pgrep --parent "$nspawn"); do
        if grep -qsE '^NSpid:\s.*[0-9]\s1$' "/proc/$child/status"; then echo "$child"; fi
    done
}

stop() {
    local group
    if [[ -n ${nspawn:-} ]]; then
        # The end of a namespace's init ends every process in it.
        init_pid | xargs --no-run-if-empty kill -KILL
        [[ -n ${init:-} ]] || kill "$nspawn" || true
        wait "$nspawn" || true
    fi
    [[ -z ${loop:-} ]] || losetup --detach "$loop"
    for group in "${groups[@]}"; do
        for _ in {1..50}; do
            find "$group" -depth -type d -exec rmdir {} + 2>/dev/null && break
            sleep 0.2
        done
    done
}
trap stop EXIT

# nspawn keeps state here by machine name, and two clusters may use one name.
mkdir -p /run/systemd/nspawn
mount -t tmpfs tmpfs /run/systemd/nspawn
if [[ -f $root.data ]]; then
    loop=$(losetup --find --show "$root.data")
    disks=(--bind="$loop:/dev/vdb")
fi
if [[ -f $root ]]; then
    mkdir -p "$root.mount"
    mount -o loop,offset=1048576 "$root" "$root.mount"
    root=$root.mount
fi

[[ -f /sys/fs/cgroup/cgroup.controllers ]] || enter_child_cgroups
start "${@:3}" </dev/null >&2 &
nspawn=$!
until init=$(init_pid) && [[ -n $init && $(<"/proc/$init/comm") == systemd ]]; do
    kill -0 "$nspawn"
    sleep 0.1
done
echo "$init"
cat >/dev/null
