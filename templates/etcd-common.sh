# shellcheck shell=sh disable=SC2034
# The first part of nodebake-etcd: its folders, and how it reports.
. ./containers.sh

wal=$DATA/member/wal
snapshots=$DATA/snapshots
# This folder holds a learner's ID and its copy of the data, and stays until the learner is promoted.
joining=$DATA/joining
# While this exists, the node neither founds a cluster nor returns to the one that it left.
awaiting=$DATA/awaiting-restore
# A stand-in is a temporary pod that runs instead of etcd while the node waits, joins or restores.
stand_in=$MANIFESTS/etcd-stand-in.manifest

said=
# Prints a message, unless it repeats the previous one.
say() {
    if [ "$*" != "$said" ]; then echo "$*"; fi
    said=$*
}

die() {
    echo "$*" >&2
    exit 1
}

has_data() { [ -d "$wal" ] && [ ! -d "$joining" ]; }
