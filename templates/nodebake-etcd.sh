{# Runs on each member of a stacked etcd. docs/operations.md is its manual. #}
#!/bin/sh
# Looks after this node's etcd member. It is safe to stop at any line.
set -eu
umask 077
export LC_ALL=C

name={{ name | sh }}
own_url={{ own_url | sh }}
local_url={{ local_url | sh }}
data={{ data | sh }}
kubectl={{ kubectl | sh }}
pods={{ pods | sh }}
manifests={{ manifests | sh }}
# The peer URLs of the spec's other members, one on each line.
peers={{ peers | join("\n") | sh }}
# Whether etcd.manifest waits for this script on a disk without data.
is_guarded={{ "true" if guarded else "false" }}
disk_script={{ disk_script | sh }}
snapshot_seconds={{ snapshot_seconds }}
snapshots_kept={{ snapshots_kept }}

wal=$data/member/wal
snapshots=$data/snapshots
# It holds a learner's ID and its copy of the data, and stays until the learner is promoted.
joining=$data/joining
# While this exists, the node neither founds a cluster nor returns to the one that it left.
awaiting=$data/awaiting-restore
stand_in=$manifests/etcd-stand-in.manifest

said=
say() {
    if [ "$*" != "$said" ]; then echo "$*"; fi
    said=$*
}

die() {
    echo "$*" >&2
    exit 1
}

has_data() { [ -d "$wal" ] && [ ! -d "$joining" ]; }

{% include "containers.part.j2" %}
{% include "etcd-asking.part.j2" %}
{% include "etcd-pods.part.j2" %}
{% include "etcd-joining.part.j2" %}
{% include "etcd-snapshots.part.j2" %}
{% include "etcd-repair.part.j2" %}
# The service and the operator's commands take turns.
lock() {
    mkdir -p /run/nodebake
    exec 9>/run/nodebake/etcd.lock
    flock 9
}

# Each round starts from what is on the disk, so it also finishes or undoes a command that was cut short.
run() {
    is_settled=false
    while :; do
        lock
        finish_restore
        if has_data || ! "$is_guarded"; then
            if [ -e "$stand_in" ] || ! "$is_settled"; then stop_stand_in; fi
            rm -f "$awaiting"
            release_pods
            snapshot_if_due
            is_settled=true pause=15
        else
            first_start_step
            is_settled=false pause=2
        fi
        exec 9>&-
        sleep "$pause"
    done
}

status() {
    if ! has_data; then
        decide
        echo "$verdict: $reason"
        return
    fi
    is_healthy "$local_url" || die "this member has its data, but no quorum"
    member "$local_url" list '{}' | lines | while read -r line; do
        case $line in *'"isLearner":true'*) role=learner ;; *) role=voter ;; esac
        health=down
        if is_healthy "$(echo "$line" | field clientURLs)"; then health=up; fi
        echo "$(echo "$line" | field peerURLs) $role $health $(echo "$line" | field name)"
    done
}

case "${1:-} $#" in
'run 1') run ;;
'status 1') status ;;
'version 1') ask "$local_url" get --raw /version | field etcdserver ;;
'snapshot 1' | 'snapshot 2')
    lock
    snapshot "${2:-$snapshots/manual-$(timestamp).db}"
    ;;
'restore 2' | 'restore 3')
    lock
    restore "$2" "${3:-}"
    ;;
'await-restore 1')
    lock
    await_restore
    ;;
'recover 1' | 'recover 2')
    lock
    recover "${2:-}"
    ;;
'remove 2') remove "$2" ;;
*)
    echo "Usage: $0 status | version | snapshot [FILE] | restore FILE [--force] | await-restore | recover [--force] | remove NAME" >&2
    exit 2
    ;;
esac
