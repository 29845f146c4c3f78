# shellcheck shell=sh
# Part of the scripts that must know what the kubelet really runs, under any runtime.

# The kubelet mounts a file into each container, and names it after the pod, the container and the attempt.
# Static pods are on the node's network, which tells them from those of a cluster that runs inside a pod.
mounts_of() {
    network=$(readlink /proc/self/ns/net)
    grep -soE "/pods/[0-9a-f]{32}/containers/$1/[0-9a-f]+" /proc/[0-9]*/mountinfo /dev/null | while read -r mount; do
        if [ "$(readlink "${mount%%/mountinfo:*}/ns/net")" = "$network" ]; then echo "$mount"; fi
    done
}

# containers NAME: a line for each running container of a static pod that has this name.
containers() { mounts_of "$1" | cut -d : -f 2 | sort -u; }

processes_of() { mounts_of "$1" | cut -d / -f 3 | sort -u; }

signal() { while read -r pid; do kill "-$1" "$pid" 2>/dev/null || true; done; }
