{# Runs on control-plane nodes. #}
#!/bin/sh
# Applies the cluster's API objects, whenever they have changed. Remove the mark to have them applied again.
set -eu
mark={{ mark | sh }}
objects={{ objects | sh }}
kubeconfig={{ kubeconfig | sh }}
minor={{ minor }}
digest=$(cat "$objects"/* </dev/null | sha256sum | cut -c 1-16)
mkdir -p "${mark%/*}"

kube() { {{ kubectl | sh }} --kubeconfig="$kubeconfig" --cache-dir=/run/nodebake/kubectl --request-timeout=60s "$@"; }
apply() { kube apply {{ "--server-side --force-conflicts --field-manager=nodebake " if server_side else "" }}"$@"; }

# note NAME KEY VALUE: keeps a value in the cluster, as an annotation of an empty Secret.
note() {
    printf '{"apiVersion":"v1","kind":"Secret","metadata":{"name":"%s","annotations":{"%s":"%s"}}}' "$@" |
        apply --validate=false -n kube-system -f -
}
noted() { kube get secret "$1" -n kube-system --ignore-not-found -o "jsonpath={.metadata.annotations.$2}"; }

# heading FILE KEY: a chart's manifest starts with a few comments for this script.
heading() { sed -n "1,2s/^# $2: //p" "$1"; }

# A chart's hook Jobs run when it is first applied, or when it has changed. A Job cannot be changed, so it is made anew.
run_hooks() {
    release=$(heading "$1" hooks)
    [ -n "$release" ] || return 0
    now=$(cat "${1%.yaml}".* | sha256sum | cut -c 1-16)
    before=$(noted "$release" digest) || return
    [ "$before" != "$now" ] || return 0
    if [ -n "$before" ]; then jobs=${1%.yaml}.on-upgrade; else jobs=${1%.yaml}.on-install; fi
    if [ -e "$jobs" ] && { [ -n "$before" ] || ! kube get -f "$jobs" >/dev/null 2>&1; }; then
        kube delete --ignore-not-found -f "$jobs" && apply -f "$jobs" || return
    fi
    note "$release" digest "$now"
}

apply_manifest() {
    # Validating nodebake's own objects would only download the API's whole schema.
    case ${1##*/} in [0-4]*) validate=false ;; *) validate=true ;; esac
    # A chart may have nothing but hooks.
    grep -qv '^#' "$1" || return 0
{% if server_side %}
    apply --validate="$validate" -f "$1"
{% else %}
    # kubectl keeps a copy of each object in an annotation, which holds at most 256 KiB.
    apply --validate="$validate" -f "$1" ||
        { [ "$(wc -c <"$1")" -gt 131072 ] && apply --server-side --force-conflicts --validate="$validate" -f "$1"; }
{% endif %}
}

apply_file() (
    namespace=$(heading "$1" namespace)
    if [ -n "$namespace" ]; then
        cp "$kubeconfig" "$mark.kubeconfig"
        kubeconfig=$mark.kubeconfig
        kube config set-context --current --namespace="$namespace" >/dev/null
    fi
    apply_manifest "$1" && run_hooks "$1"
)

# The cluster keeps a note of the newest Kubernetes minor that has applied objects, and of the sets
# that were applied, the latest first. This fails if the node's own set is outdated, and else enters it.
take_turn() {
    told=
    while :; do
        if ! note=$(noted nodebake-applied note 2>"$mark.error"); then
            trouble=$(tail -n 1 "$mark.error")
            if [ "$trouble" != "$told" ]; then echo "waiting for the API: $trouble"; fi
            told=$trouble
        else
            read -r newest latest earlier <<NOTE
$note
NOTE
            [ "${newest:-0}" -le "$minor" ] || return 1
            [ "$newest $latest" != "$minor $digest" ] || break
            # An update may ask for an earlier set again.
            case " $earlier " in *" $digest "*) [ -e "$mark.asked" ] || [ "$latest" = "$digest" ] || return 1 ;; esac
            note=$(echo "$minor $digest $latest $earlier" | cut -d ' ' -f 1-200)
            note nodebake-applied note "$note" && break
        fi
        sleep 3
    done
    rm -f "$mark.asked" "$mark.error"
}

# Each file is tried until it succeeds, as a custom resource has to wait for its definition.
apply_objects() {
    set -- "$objects"/*
    is_labelled=false
    pause=3
    while :; do
        if [ $# -gt 0 ] && ! take_turn; then
            echo "another node has applied newer objects, so those in $objects are left out"
            rm -f "$mark.asked" "$mark.error"
            set --
        fi
        for file; do
            shift
            case $file in *.on-install | *.on-upgrade) continue ;; esac
            if [ -e "$file" ] && ! apply_file "$file"; then
                echo "could not apply $file; trying again in $pause s"
                set -- "$@" "$file"
            fi
        done
        if ! "$is_labelled" && kube label --overwrite node {{ node | sh }} {{ labels | map("sh") | join(" ") }}; then is_labelled=true; fi
        if [ $# = 0 ] && "$is_labelled"; then break; fi
        for file; do echo "$file"; done >"$mark.failing"
        sleep "$pause"
        pause=$((pause < 60 ? pause + 3 : pause))
    done
    rm -f "$mark.failing" "$mark.kubeconfig"
}
{% if rewriting_with %}

cipher={{ rewriting_with }}
writers() { kube get pods -n kube-system "$@" -o 'jsonpath={range .items[*]}{.metadata.annotations.{{ annotation }}}{"\n"}{end}' | sed 's/,.*//; s/^$/plain/'; }
is_rewritten() { [ "$(noted nodebake-encrypted cipher)" = "$cipher" ]; }

# A Secret that has been changed or deleted since it was read is in no need of it.
rewrite_namespace() {
    secrets=$(kube get secrets -n "$1" -o json) || return
    case $secrets in *'"kind": "Secret"'*) ;; *) return ;; esac
    ! printf '%s\n' "$secrets" | kube replace --validate=false -f - 2>&1 >/dev/null | grep -vE '\((Conflict|NotFound)\)|^Warning' >&2
}

# Only the last API server to change sees that none writes the old way. The note lets an update retire the old key.
rewrite_secrets() {
    until [ "$(writers -l component=kube-apiserver --field-selector spec.nodeName={{ node }})" = "$cipher" ]; do sleep 3; done
    if is_rewritten; then return; fi
    if [ "$(writers -l component=kube-apiserver | sort -u)" != "$cipher" ]; then
        echo "the Secrets are rewritten once every API server writes with $cipher"
        return
    fi
    namespaces=$(kube get namespaces -o name)
    for namespace in $namespaces; do rewrite_namespace "${namespace#*/}"; done
    note nodebake-encrypted cipher "$cipher"
    echo "rewrote every Secret with $cipher"
}
{% endif %}

if [ "$(cat "$mark" 2>/dev/null)" != "$digest" ] || [ -e "$mark.asked" ]; then apply_objects; fi
{% if rewriting_with %}
rewrite_secrets
{% endif %}
echo "$digest" >"$mark"
{% if other_labels %}

# give KEY VALUE NODES: a kubelet may not give these labels to its node, which may join at any time.
give() {
    for name in $(kube get nodes -l "$1!=$2" -o name 2>/dev/null); do
        case "$3 " in *" ${name#*/} "*) kube label --overwrite "$name" "$1=$2" || true ;; esac
    done
}

while :; do
{% for label, nodes in other_labels | items %}
    give {{ label | split("=") | map("sh") | join(" ") }} {{ nodes | sh }}
{% endfor %}
    sleep 20
done
{% endif %}
