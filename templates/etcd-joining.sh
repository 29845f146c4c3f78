# shellcheck shell=sh
# Part of nodebake-etcd: how a member starts on a disk that holds none of its data.
. ./etcd-pods.sh

# The kubelet starts etcd.manifest only once the directory of etcd's log exists, and etcd would then
# found a cluster unless a log is in it. So that directory is made empty only when every other member
# says that there is no cluster. Otherwise it is the copy that a learner has received.

# Sets $verdict to found, join or wait, and $reason.
decide() {
    survey
    if [ -e "$awaiting" ] && { [ -z "$server" ] || ! member "$server" list '{}' | lines | all_lack "\"$OWN_URL\""; }; then
        verdict=wait reason="this node is waiting for a restored cluster. Run 'nodebake-etcd restore FILE' on one member"
    elif [ -n "$server" ]; then
        verdict=join reason="the cluster has a quorum at $server"
    elif [ -n "$knowing" ]; then
        verdict=wait reason="a cluster exists, but has no quorum. Start its other members. If most have lost their data, run 'nodebake-etcd recover' here"
    elif [ -n "$silent" ]; then
        verdict=wait reason="no answer from$silent, so a cluster may exist. Start every control-plane node. If all have lost their data, run 'nodebake-etcd restore FILE --force' here first"
    else
        verdict=found reason="no other member knows of a cluster"
    fi
}

# Succeeds if standard input is not empty, and none of its lines contains the text.
all_lack() { all=$(cat) && [ -n "$all" ] && ! echo "$all" | grep -qF "$1"; }

verdict=
first_start_step() {
    if [ -n "$DISK_SCRIPT" ] && [ ! -d "$wal" ] && ! mountpoint -q "$DATA"; then
        if ! trouble=$("$DISK_SCRIPT" 2>&1); then
            say "waiting: $trouble"
            sleep 5
        elif [ -d "$wal" ]; then
            start_etcd
        fi
        return
    fi
    [ -z "$PEERS" ] || [ -x "$KUBECTL" ] || die "$KUBECTL is missing, and this script needs it to query the other members"
    release_pods
    if [ -e "$joining/as-voter" ]; then
        continue_as_voter
        return
    fi
    previous=$verdict
    decide
    # It takes two answers, as a member that has just started may not have read its log yet.
    if [ "$previous $verdict" = "found found" ] && [ ! -d "$wal" ]; then
        found
        return
    fi
    # The others can found a cluster only once this node has said that it knows of none. Where there
    # is one, it answers on another port, as an etcd that joins believes the first peer that it asks.
    if [ -n "$PEERS" ] && [ ! -d "$joining" ]; then
        if [ -z "$knowing" ]; then run_stand_in wait "$OWN_URL"; else run_stand_in wait "$(aside_url "$OWN_URL")"; fi
    fi
    case $verdict in
    join) join_step ;;
    wait) say "waiting: $reason" ;;
    esac
}

found() {
    stop_stand_in
    set_aside without-log
    rm -rf "$joining"
    mkdir -p "$wal"
    start_etcd
    say "founding the cluster: $reason"
}

# Takes one step towards being a voting member, from whatever the cluster says of this one.
join_step() {
    members=$(member "$server" list '{}' | lines) || return 0
    rm -f "$awaiting"
    own=$(echo "$members" | grep -F "\"$OWN_URL\"" || true)
    id=$(echo "$own" | field ID)
    if [ -n "$id" ] && [ "$id" = "$(cat "$joining/id" 2>/dev/null)" ]; then
        continue_as_learner
    elif [ -d "$wal" ]; then
        hold_pods
        set_aside removed
        say "this member was removed while it joined, and starts over"
    elif [ -z "$id" ]; then
        add_learner
    # The member's ID belongs to a log that is lost. etcd would assume that this node still has that log, so the
    # member is removed first.
    elif member "$server" remove "{\"ID\":\"$id\"}" >/dev/null; then
        say "removed the member $id, which this node was before"
    else
        say "waiting: etcd refuses to remove this node's earlier member until the other members are up"
    fi
}

add_learner() {
    if [ -e "$joining/member" ]; then stop_stand_in; fi
    rm -rf "$joining"
    if ! added=$(member "$server" add "{\"peerURLs\":[\"$OWN_URL\"],\"isLearner\":true}" | lines); then
        say "waiting to be added: etcd takes one learner at a time, and none while a member is down. 'nodebake-etcd remove NAME' removes a member that is permanently lost"
        return
    fi
    mkdir -p "$joining"
    echo "$added" | grep -F "\"$OWN_URL\"" | field ID | head -n 1 >"$joining/id"
    sync
    say "added this node as a learner"
}

continue_as_learner() {
    if [ -d "$wal" ]; then
        if echo "$own" | grep -q '"isLearner":true'; then
            member "$server" promote "{\"ID\":\"$id\"}" >/dev/null || return 0
        fi
        rm -rf "$joining"
        say "joined the cluster as a voting member"
    elif [ -d "$joining/member/wal" ] && echo "$own" | grep -q '"clientURLs":\["'; then
        # A learner has no vote, so this restart cannot cost the cluster its quorum.
        take_over_data
    else
        run_stand_in join "$(member_list)"
        say "started the learner, which is receiving the cluster's data"
    fi
}

continue_as_voter() {
    if [ -d "$wal" ]; then
        rm -rf "$joining"
        say "joined the cluster as a voting member"
    elif [ -d "$joining/member/wal" ] && is_healthy "$LOCAL_URL"; then
        take_over_data
    else
        run_stand_in join "$(cat "$joining/as-voter")"
        say "rejoined as this node's earlier member, and waiting for a quorum"
    fi
}

take_over_data() {
    stop_stand_in
    set_aside without-log
    mv "$joining/member" "$DATA/member"
    start_etcd
    say "received the cluster's data"
}

# Prints the value of --initial-cluster. etcd requires exactly the current $members, and identifies them by their
# URLs.
member_list() {
    printf '%s' "$MEMBER_NAME=$OWN_URL"
    echo "$members" | grep -vF "\"$OWN_URL\"" | field peerURLs | sort | grep -n . | sed 's/^\([0-9]*\):/,other.\1=/' | tr -d '\n'
}
