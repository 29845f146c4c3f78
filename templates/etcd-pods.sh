{# Part of nodebake-etcd: has the kubelet start and stop pods. #}
restart_kubelet() { {{ restart_kubelet }} 9>&-; }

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
    sed "s|=FILL_IN\$|=$2|" "$pods/$1.manifest" >"$manifests/.stand-in"
    if ! cmp -s "$manifests/.stand-in" "$stand_in"; then
        stop_stand_in
        mv "$manifests/.stand-in" "$stand_in"
    fi
    rm -f "$manifests/.stand-in"
}

# etcd, and the pods that would keep what they have read from it.
control_plane='kube-scheduler kube-controller-manager kube-apiserver etcd'

# The kubelet ignores a name that starts with a dot.
hold_pods() {
    for pod in $control_plane; do
        if [ -e "$manifests/$pod.manifest" ]; then mv "$manifests/$pod.manifest" "$manifests/.$pod.held"; fi
    done
    rm -f "$stand_in"
    stop_pods "($(echo "$control_plane" | tr ' ' '|')|etcd-stand-in[^/]*)"
}

release_pods() {
    for pod in $control_plane; do
        if [ -e "$manifests/.$pod.held" ]; then mv "$manifests/.$pod.held" "$manifests/$pod.manifest"; fi
    done
}

# Left alone, the kubelet would wait for minutes before it tried etcd and the API server again.
start_etcd() {
    sync
    release_pods
    restart_kubelet
}

# set_aside WHY: no data is this script's to destroy.
set_aside() {
    [ -e "$data/member" ] || return 0
    aside=$(mktemp -d "$data/$1.XXXXXX")
    mv "$data/member" "$aside/"
    echo "moved this member's data to $aside; remove that once the cluster is well"
}

