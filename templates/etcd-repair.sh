{# Part of nodebake-etcd: the commands that change the cluster, which only an operator runs. #}
remove() {
    [ "$1" != "$name" ] || die "run this on one of the members that stay"
    is_healthy "$local_url" || die "the cluster has no quorum; see 'nodebake-etcd recover'"
    id=$(member "$local_url" list '{}' | lines | grep -F -e "\"name\":\"$1\"" -e "[\"$1\"" | field ID)
    [ -n "$id" ] || die "there is no member $1; 'nodebake-etcd status' lists their peer URLs and names"
    member "$local_url" remove "{\"ID\":\"$id\"}" >/dev/null ||
        die "etcd refused, as it does if too few running members would be left"
    echo "removed $1. Keep its machine off, and take it out of the spec"
}

# require_answers FORCE: a member that is only switched off may have newer data, and come back with it.
require_answers() {
    while read -r peer && [ -n "$peer" ]; do
        case "$silent " in *" $peer "*) ;; *) continue ;; esac
        ask "$(aside_url "$peer")" get --raw /members </dev/null | grep -qF no.such.member || [ "$1" = --force ] ||
            die "no answer from $peer, which may have data. Start it, or pass --force if its data is gone for good"
    done <<PEERS
$peers
PEERS
}

await_etcd() {
    deadline=$(($(date +%s) + 900))
    until is_healthy "$local_url"; do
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
    echo "$members" | grep -qF "\"$own_url\"" || die "the cluster does not count this node; run this on one that it does"
    stop_stand_in
    rm -rf "$joining" "$awaiting"
    mkdir -p "$joining"
    member_list >"$joining/list"
    mv "$joining/list" "$joining/as-voter"
    echo "this node now takes its old place. If that is no quorum yet, as with five members, run this on another waiting node too. The rest join by themselves"
}

await_restore() {
    if [ -z "$peers" ] || ! "$is_guarded"; then die "this member would not wait; run 'nodebake-etcd restore FILE' on it"; fi
    touch "$awaiting"
    hold_pods
    rm -rf "$joining"
    set_aside before-restore
    release_pods
    echo "this node now waits, and joins the cluster that 'nodebake-etcd restore FILE' makes on another"
}

restore() {
    if [ ! -f "$1" ] || ! is_whole "$1"; then die "$1 is not a whole etcd snapshot; nothing was changed"; fi
    [ -z "$disk_script" ] || [ -d "$wal" ] || mountpoint -q "$data" || die "the data disk is not mounted; '$disk_script' tells why"
    survey
    [ -z "$knowing" ] || die "another member has data:$knowing. Run 'nodebake-etcd await-restore' there first"
    require_answers "$2"
    rm -rf "$data/restoring"
    mkdir -p "$data/restoring"
    cp "$1" "$data/restoring/snapshot.db"
    touch "$awaiting"
    hold_pods
    # A new token gives the cluster a new ID, so that no member of the old one can talk to it.
    run_stand_in restore "restored-$(timestamp)"
    await_etcd
    stop_stand_in
    rm "$data/restoring/snapshot.db"
    sync
    mv "$data/restoring" "$data/restored"
    finish_restore
    await_etcd
    echo "restored $1. The other members now join by themselves"
{% if not bumps_revision %}
    echo "this etcd cannot tell its clients that it went back in time, so restart every kubelet and controller"
{% endif %}
}

# The rename to `restored` is the point from which a restore goes on, and is no longer undone.
finish_restore() {
    [ -d "$data/restored" ] || return 0
    if [ -d "$data/restored/data/member" ]; then
        set_aside before-restore
        mv "$data/restored/data/member" "$data/member"
    fi
    rm -rf "$joining" "$awaiting" "$data/restored"
    start_etcd
}

