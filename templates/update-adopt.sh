# shellcheck shell=sh
# Part of an update's script, for a node that an earlier release made, and that has no inventory yet.
. ./update-common.sh

# Prints a line for each value in the record: its keys and then the value, with tabs between them.
record_values() {
    awk '
        function unquoted(token,    text, at) {
            if (token !~ /^"/) return token
            token = substr(token, 2, length(token) - 2)
            while ((at = index(token, "\\")) > 0) {
                text = text substr(token, 1, at - 1) substr(token, at + 1, 1)
                token = substr(token, at + 2)
            }
            return text token
        }
        {
            rest = $0
            while (match(rest, /"([^"\\]|\\.)*"|[][{}:,]|[^][{}:," \t\r]+/)) {
                token = substr(rest, RSTART, RLENGTH)
                rest = substr(rest, RSTART + RLENGTH)
                if (token == "{" || token == "[") {
                    opener[++depth] = token
                    keys[depth] = "-"
                } else if (token == "}" || token == "]") {
                    depth--
                } else if (token != ":" && token != ",") {
                    if (opener[depth] == "{" && previous != ":") {
                        keys[depth] = unquoted(token)
                    } else {
                        for (level = 1; level <= depth; level++) printf "%s\t", keys[level]
                        print unquoted(token)
                    }
                }
                previous = token
            }
        }' "$record"
}

# Prints inventory lines made from the record. The record does not say what reads a file, so removing a file restarts
# everything that may have read it.
recorded_lines() {
    record_values | awk -F '\t' -v OFS='\t' '
        function step_of(path) { return path in steps ? steps[path] : "*" }
        function effects_of(path,    unit) {
            if (path !~ /^\/etc\/systemd\/system\/.*\.service(\.d\/[^\/]*)?$/) return "site,runtime,kubelet"
            unit = path
            sub(/\.d\/[^\/]*$/, "", unit)
            sub(/.*\//, "", unit)
            return unit ~ /^(kubelet|containerd|crio|docker)\./ ? "runtime,kubelet" : "unit:" unit
        }
        $1 == "steps" { steps[$2] = $3 }
        $1 == "files" { kinds[$2] = "file" }
        $1 == "files" && $3 == "digest" { digests[$2] = $4 }
        $1 == "links" { kinds[$2] = "link" }
        $1 == "replaced" { replaced[$2] = 1 }
        $1 == "images" { archives[$2] = $3 }
        $1 == "directories" { print "directory", "-", "-", "?", "-", $3 }
        END {
            for (path in kinds) print kinds[path], step_of(path), effects_of(path), "?", (path in digests ? digests[path] : "-"), path
            for (path in replaced) print "replaced", step_of(path), "-", "-", "-", path
            for (name in archives) print "image", step_of(archives[name]), "-", "-", "-", name
        }'
}

# A checkpoint of the kubelet's tells the policy that it was written under.
checkpoint_lines() {
    while IFS=$tab read -r kind step effects state _ name; do
        case $kind:$effects in setting:*checkpoint:*) ;; *) continue ;; esac
        checkpoint=${effects#*checkpoint:}
        policy=$(sed -n 's/.*"policyName" *: *"\([^"]*\)".*/\1/p' "${checkpoint%%,*}" 2>/dev/null) || continue
        case ", $state," in
        *", $policy,"*) ;;
        *) tabbed setting "$step" "$effects" "${policy:-?}" - "$name" ;;
        esac
    done <"$new$inventory"
}

# Prints the inventory that the node would have. The step `*` means an unknown step, which only a complete bundle
# covers.
adopted_lines() {
    if [ -f "$record" ]; then
        recorded_lines
        set -- "${record%/*}"/replaced/*
    else
        # Without a record, only nodebake's own folders and pods are known to be its.
        set -- "$config"/first-boot/* "$data"/images/*.tar "$data"/images/*.tar.gz \
            "$manifests/kube-proxy.manifest" "$manifests/nginx-proxy.yml"
    fi
    for path; do
        if [ -f "$path" ]; then tabbed file '*' - '?' - "$path"; fi
    done
    checkpoint_lines
    tabbed unknown '*' - - - settings
}

# agrees FILE PATTERN: sets $has and $wants, and succeeds if the node and the bundle agree.
agrees() {
    [ -f "$1" ] && is_planned "$1" || return 0
    has=$(grep -o -e "$2" "$1" | head -n 1)
    wants=$(grep -o -e "$2" "$new$1" | head -n 1)
    [ "$has" = "$wants" ]
}

check_fixed_text() {
    agrees "$1" "$2" ||
        object "this node has ${has:-nothing}, and the bundle ${wants:-nothing}. A running cluster cannot change that; put it back in the spec"
}

# The state of an earlier release does not say which pod network it chose, so nodebake has had to infer it.
check_default_network() {
    wants=$(setting bridge-by-default)
    if [ -f "$(setting bridge-template)" ]; then has=true plugin=bridge; else has=false plugin=none; fi
    [ "${wants:-$has}" = "$has" ] ||
        object "this node's pod network differs from the bundle's. Set cluster.networkPlugin to $plugin, and make the bundle with --accept-changes"
}

# Checks a node that has no inventory. The values that cannot change are read from the node's files instead.
check_adopted_node() {
    recorded_name=$node
    if [ -f "$record" ]; then
        recorded_name=$(record_values | awk -F '\t' '$1 == "node" && $2 == "name" { print $3 }')
    fi
    if [ "${recorded_name:-$node}" != "$node" ] || ! agrees "$config/kubelet.env" '--hostname-override=[^"]*'; then
        die "this bundle is for the node $node, and this is $(uname -n). Nothing was changed"
    fi
    for path in "$manifests/kube-apiserver.manifest" "$manifests/etcd.manifest"; do
        if [ -e "$path" ]; then has=yes; else has=no; fi
        if is_planned "$path"; then wants=yes; else wants=no; fi
        [ "$has" = "$wants" ] || [ "$coverage" != all ] ||
            die "only one of this node and the bundle has $path. An update changes neither a node's role nor where etcd runs; bake the node"
    done
    if [ "$coverage" = all ] && [ -e "$bin/nodebake-disk" ] && ! is_planned "$bin/nodebake-disk"; then
        die "this node's etcd is on a data disk, and would start empty without it. Put dataDisk back in the spec"
    fi
    check_default_network
    check_fixed_text "$config/kubelet.env" '--node-ip=[^" ]*'
    check_fixed_text "$config/kubelet-config.yaml" 'clusterDomain: .*'
    check_fixed_text "$config/kube-proxy-config.yaml" 'clusterCIDR: .*'
    check_fixed_text "$manifests/kube-apiserver.manifest" '--service-cluster-ip-range=.*'
    check_fixed_text "$manifests/kube-controller-manager.manifest" '--cluster-cidr=.*'
    check_fixed_text "$manifests/kube-controller-manager.manifest" '--cluster-name=.*'
    check_fixed_text "$manifests/etcd.manifest" '--data-dir=.*'
    has=$(grep -shoE 'unix:[a-z/-]*\.sock' "$config/kubelet.env" "$config/kubelet-config.yaml" | head -n 1)
    case ${has:-docker} in
    *"$runtime"*) ;;
    *) object "this node's runtime is not the bundle's $runtime. Bake the node" ;;
    esac
}
