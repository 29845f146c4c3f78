#!/bin/sh
# Manages this node's member of a stacked etcd. It is safe to interrupt at any line.
# docs/operations.md is its manual.
set -eu
umask 077
export LC_ALL=C

# PEERS has the peer URLs of the spec's other members, one on each line.
# IS_GUARDED says whether etcd.manifest waits for this script on a disk without data.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-etcd"

# Each part reads the one before it.
. ./etcd-repair.sh

# Takes the lock that keeps the service and an operator's command from running at the same time.
lock() {
    mkdir -p /run/nodebake
    exec 9>/run/nodebake/etcd.lock
    flock 9
}

# Each round starts from what is on the disk, so it also finishes or undoes a command that was interrupted.
run() {
    is_settled=false
    while :; do
        lock
        finish_restore
        if has_data || ! "$IS_GUARDED"; then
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
    is_healthy "$LOCAL_URL" || die "this member has its data, but no quorum"
    member "$LOCAL_URL" list '{}' | lines | while read -r line; do
        case $line in *'"isLearner":true'*) role=learner ;; *) role=voter ;; esac
        health=down
        if is_healthy "$(echo "$line" | field clientURLs)"; then health=up; fi
        echo "$(echo "$line" | field peerURLs) $role $health $(echo "$line" | field name)"
    done
}

case "${1:-} $#" in
'run 1') run ;;
'status 1') status ;;
'version 1') ask "$LOCAL_URL" get --raw /version | field etcdserver ;;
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
