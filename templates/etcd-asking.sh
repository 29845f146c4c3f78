# shellcheck shell=sh
# Part of nodebake-etcd: requests to etcd, which are sent with the node's kubectl.
. ./etcd-common.sh

# request URL ARGUMENT...
request() {
    url=$1
    shift
    NO_PROXY='*' "$KUBECTL" --kubeconfig=/dev/null --server="$url" --cache-dir=/run/nodebake/kubectl \
        --certificate-authority="$CA" --client-certificate="$CERT" --client-key="$KEY" "$@"
}

# ask URL ARGUMENT...: etcd's answer, without white space. The peer port takes only HTTP/1.1.
ask() {
    [ -n "$1" ] && reply=$(export DISABLE_HTTP2=1 && request "$@" --request-timeout=5s 2>/dev/null) || return
    printf '%s\n' "$reply" | tr -d ' \n'
}

# member URL VERB JSON: changes or lists the members.
member() { printf '%s' "$3" | ask "$1" create --raw "/v3/cluster/member/$2" -f -; }

# Splits an answer that lists members into one line for each member.
lines() { tr '{' '\n' | grep '"peerURLs"'; }

# field KEY: prints the value of KEY on each line, or the first item if the value is a list. A value is printed only
# if it is a name, a number or a URL.
field() { sed -n 's|.*"'"$1"'":\[\{0,1\}"\([][A-Za-z0-9:/._-]*\)".*|\1|p'; }

is_healthy() { ask "$1" get --raw /health </dev/null | grep -q '"health":"true"'; }

# Prints the URL at which a node answers while it waits to join an existing cluster. It uses the client port, which
# the node does not need yet.
aside_url() { echo "${1%:*}:${LOCAL_URL##*:}"; }

# Sets $silent to the peers that do not answer, $knowing to those that know of a cluster, and
# $server to a member that has a quorum.
survey() {
    silent='' knowing='' server=''
    while read -r peer && [ -n "$peer" ]; do
        if ! listed=$(ask "$peer" get --raw /members </dev/null | lines); then
            silent="$silent $peer"
            continue
        fi
        # A member has client URLs once it has served. A cluster that is being founded lists this node.
        case $listed in
        *'"clientURLs":["'*) ;;
        *'"name":"no.such.member"'* | *"\"$OWN_URL\""*) continue ;;
        esac
        knowing="$knowing $peer"
        [ -n "$server" ] || server=$(echo "$listed" | field clientURLs | while read -r candidate; do
            # A learner is healthy too, but takes no such request.
            if is_healthy "$candidate" && member "$candidate" list '{}' >/dev/null; then echo "$candidate" && break; fi
        done)
    done <<LIST
$PEERS
LIST
}
