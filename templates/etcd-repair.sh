# shellcheck shell=sh
# Part of nodebake-etcd: the commands that change the cluster, which only an operator runs.
. ./etcd-snapshots.sh

remove() {
    [ "$1" != "$MEMBER_NAME" ] || die "a member cannot remove itself; run this on one of the members that stay"
    is_healthy "$LOCAL_URL" || die "the cluster has no quorum; see 'nodebake-etcd recover'"
    id=$(member "$LOCAL_URL" list '{}' | lines | grep -F -e "\"name\":\"$1\"" -e "[\"$1\"" | field ID)
    [ -n "$id" ] || die "there is no member $1; 'nodebake-etcd status' lists their peer URLs and names"
    member "$LOCAL_URL" remove "{\"ID\":\"$id\"}" >/dev/null ||
        die "etcd refused to remove the member, which it does if too few running members would be left"
    echo "removed $1. Keep its machine off, and take it out of the spec"
}

# require_answers FORCE: a member that is only switched off may have newer data, and come back with it.
require_answers() {
    while read -r peer && [ -n "$peer" ]; do
        case "$silent " in *" $peer "*) ;; *) continue ;; esac
        ask "$(aside_url "$peer")" get --raw /members </dev/null | grep -qF no.such.member || [ "$1" = --force ] ||
            die "no answer from $peer, which may have data. Start it, or pass --force if its data is permanently lost"
    done <<LIST
$PEERS
LIST
}

await_etcd() {
    deadline=$(($(date +%s) + 900))
    until is_healthy "$LOCAL_URL"; do
        [ "$(date +%s)" -lt "$deadline" ] || die "etcd has not come up in 15 minutes; its logs are in /var/log/pods/kube-system_etcd-*"
        sleep 1
    done
}

# With an empty log this node cannot lead. It only votes, so that a member with data leads and
# commits all of its log. etcd's --force-new-cluster would drop the end of that log.
recover() {
    [ ! -d "$wal" ] || die "this node has its data; run this on a node that waits without any"
    survey
    [ -z "$server" ] || die "the cluster has a quorum, and needs no recovery"
    [ -n "$knowing" ] || die "no member with data answers. Start one, or see 'nodebake-etcd restore'"
    require_answers "$1"
    members=$(ask "${knowing##* }" get --raw /members | lines)
    echo "$members" | grep -qF "\"$OWN_URL\"" || die "this node is not a member of the cluster; run this on a node that is a member"
    stop_stand_in
    rm -rf "$joining" "$awaiting"
    mkdir -p "$joining"
    member_list >"$joining/list"
    mv "$joining/list" "$joining/as-voter"
    echo "this node now rejoins as its earlier member. If that does not restore the quorum, as in a cluster of five, run this on another waiting node too. The rest join by themselves"
}

await_restore() {
    if [ -z "$PEERS" ] || ! "$IS_GUARDED"; then die "this member cannot wait for a restore on another node; run 'nodebake-etcd restore FILE' on it"; fi
    touch "$awaiting"
    hold_pods
    rm -rf "$joining"
    set_aside before-restore
    release_pods
    echo "this node now waits, and joins the cluster that 'nodebake-etcd restore FILE' creates on another node"
}

restore() {
    if [ ! -f "$1" ] || ! is_whole "$1"; then die "$1 is not a complete etcd snapshot; nothing was changed"; fi
    [ -z "$DISK_SCRIPT" ] || [ -d "$wal" ] || mountpoint -q "$DATA" || die "the data disk is not mounted; run '$DISK_SCRIPT' to see why"
    survey
    [ -z "$knowing" ] || die "another member has data:$knowing. Run 'nodebake-etcd await-restore' there first"
    require_answers "$2"
    rm -rf "$DATA/restoring"
    mkdir -p "$DATA/restoring"
    cp "$1" "$DATA/restoring/snapshot.db"
    touch "$awaiting"
    hold_pods
    # A new token gives the cluster a new ID, so that no member of the old one can talk to it.
    run_stand_in restore "restored-$(timestamp)"
    await_etcd
    stop_stand_in
    rm "$DATA/restoring/snapshot.db"
    sync
    mv "$DATA/restoring" "$DATA/restored"
    finish_restore
    await_etcd
    echo "restored $1. The other members now join by themselves"
    "$BUMPS_REVISION" ||
        echo "this etcd version cannot tell its clients that its data was rolled back, so restart every kubelet and controller"
}

# Completes a restore. Once the folder has been renamed to `restored`, an interrupted restore is finished rather than
# undone.
finish_restore() {
    [ -d "$DATA/restored" ] || return 0
    if [ -d "$DATA/restored/data/member" ]; then
        set_aside before-restore
        mv "$DATA/restored/data/member" "$DATA/member"
    fi
    rm -rf "$joining" "$awaiting" "$DATA/restored"
    start_etcd
}
