# shellcheck shell=sh
# Part of the scripts that must know what the kubelet really runs, under any runtime.

# mounts_of NAME: prints a line for each process in a static pod's container whose name matches NAME. The kubelet
# mounts a file into each container, and names that file after the pod, the container and the attempt. Static pods use
# the node's network, which distinguishes them from the pods of a cluster that runs inside a pod.
mounts_of() {
    network=$(readlink /proc/self/ns/net)
    grep -soE "/pods/[0-9a-f]{32}/containers/$1/[0-9a-f]+" /proc/[0-9]*/mountinfo /dev/null | while read -r mount; do
        if [ "$(readlink "${mount%%/mountinfo:*}/ns/net")" = "$network" ]; then echo "$mount"; fi
    done
}

# containers NAME: a line for each running container of a static pod that has this name.
containers() { mounts_of "$1" | cut -d : -f 2 | sort -u; }

processes_of() { mounts_of "$1" | cut -d / -f 3 | sort -u; }

# signal NAME: sends the signal to each process ID on standard input.
signal() { while read -r pid; do kill "-$1" "$pid" 2>/dev/null || true; done; }
