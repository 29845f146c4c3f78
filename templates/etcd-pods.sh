# shellcheck shell=sh
# Part of nodebake-etcd: has the kubelet start and stop pods.
. ./etcd-asking.sh

restart_kubelet() {
    if "$HAS_SYSTEMD"; then systemctl restart kubelet 9>&-; else /etc/init.d/kubelet restart 9>&-; fi
}

# stop_pods PATTERN: for pods whose manifests are gone. A kubelet that has not yet reached the API
# stops no pod. Once it has been restarted it no longer knows them, so that they can be ended here.
stop_pods() {
    restart_kubelet
    processes_of "$1" | signal TERM
    tries=0
    while [ -n "$(containers "$1")" ]; do
        tries=$((tries + 1))
        if [ "$tries" -gt 10 ]; then processes_of "$1" | signal KILL; fi
        sleep 1
    done
}

stop_stand_in() {
    [ -e "$stand_in" ] || [ -n "$(containers 'etcd-stand-in[^/]*')" ] || return 0
    rm -f "$stand_in"
    stop_pods 'etcd-stand-in[^/]*'
}

# run_stand_in KIND VALUE: runs one of the pods that take etcd's place for a while.
run_stand_in() {
    sed "s|=FILL_IN\$|=$2|" "$STAND_INS/$1.manifest" >"$MANIFESTS/.stand-in"
    if ! cmp -s "$MANIFESTS/.stand-in" "$stand_in"; then
        stop_stand_in
        mv "$MANIFESTS/.stand-in" "$stand_in"
    fi
    rm -f "$MANIFESTS/.stand-in"
}

# etcd, and the pods that would keep what they have read from it.
control_plane='kube-scheduler kube-controller-manager kube-apiserver etcd'

# Stops the control plane's pods by renaming their manifests. The kubelet ignores a name that starts with a dot.
hold_pods() {
    for pod in $control_plane; do
        if [ -e "$MANIFESTS/$pod.manifest" ]; then mv "$MANIFESTS/$pod.manifest" "$MANIFESTS/.$pod.held"; fi
    done
    rm -f "$stand_in"
    stop_pods "($(echo "$control_plane" | tr ' ' '|')|etcd-stand-in[^/]*)"
}

release_pods() {
    for pod in $control_plane; do
        if [ -e "$MANIFESTS/.$pod.held" ]; then mv "$MANIFESTS/.$pod.held" "$MANIFESTS/$pod.manifest"; fi
    done
}

# Restarts the kubelet, which would otherwise wait for minutes before it tried etcd and the API server again.
start_etcd() {
    sync
    release_pods
    restart_kubelet
}

# set_aside WHY: moves the member's data to a new folder named after WHY, because this script never deletes a member's
# data.
set_aside() {
    [ -e "$DATA/member" ] || return 0
    aside=$(mktemp -d "$DATA/$1.XXXXXX")
    mv "$DATA/member" "$aside/"
    echo "moved this member's data to $aside; remove that folder once the cluster is healthy"
}
