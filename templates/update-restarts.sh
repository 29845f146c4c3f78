# shellcheck shell=sh
# Part of an update's script: how each effect is brought about.
. ./update-files.sh

# each_pod FUNCTION: calls it with each pod's name, manifest, health URL and health path.
each_pod() {
    while IFS=$tab read -r pod manifest server health <&4; do
        "$1" "$pod" "$manifest" "$server" "$health"
    done 4<"$bundle/pods"
}

# The kubelet replaces a pod whose manifest has changed, and starts again a container that has ended.
restart_pod() {
    is_affected "pod:$1" || return 0
    if is_changed "$2" && ! cmp -s "$2" "$(saved_copy_of "$2")"; then return; fi
    processes_of "$1" | signal TERM
}

old_processes() { if is_affected "pod:$1"; then processes_of "$1"; fi; }

# The kubelet replaces a pod promptly only while the API answers. Otherwise the pods are ended here,
# and the kubelet is restarted, after which it knows only the new manifests.
end_pods() {
    if grep -q '^pod:' "$scratch/effects"; then echo kubelet >>"$scratch/effects"; fi
    each_pod old_processes >"$scratch/old-processes"
    signal TERM <"$scratch/old-processes"
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        each_pod old_processes | grep -xFf "$scratch/old-processes" >"$scratch/lingering" || return 0
        sleep 1
    done
    signal KILL <"$scratch/lingering"
}

# control ACTION SERVICE
control() {
    if "$has_systemd"; then systemctl "$1" "$2.service"; else "/etc/init.d/$2" "$1" 9>&-; fi
}

is_enabled() {
    for link in /etc/systemd/system/*.wants/"$1"; do [ ! -L "$link" ] || return 0; done
    return 1
}

restart_unit() {
    if ! "$has_systemd"; then
        case $1 in nodebake-*) control restart nodebake-prepare ;; esac
        return
    fi
    case $(systemctl show -p LoadState "$1") in
    LoadState=not-found | LoadState=masked) systemctl stop "$1" 2>/dev/null || true ;;
    *) if is_enabled "$1"; then systemctl restart "$1"; else systemctl try-restart "$1"; fi ;;
    esac
}

load_kernel_settings() {
    if "$has_systemd"; then
        for service in systemd-modules-load systemd-sysctl; do control restart "$service" || true; done
    else
        control restart nodebake-prepare
    fi
}

# Runs nodebake-site. The bundle has its own copy, because the node's copy is removed together with the last setting
# that needs it.
settle_site() { ! is_affected site || NODEBAKE_SETTINGS=$bundle/site sh "$bundle/nodebake-site" >>"$log" 2>&1 9>&-; }

restart_runtime() {
    if "$has_systemd"; then systemctl daemon-reload; fi
    if is_affected kernel; then load_kernel_settings; fi
    if is_affected runtime; then control restart "$runtime" || say "$runtime did not start"; fi
}

checkpoints() { sed -n 's/^checkpoint://p' "$scratch/effects"; }

restart_services() {
    if [ -n "$(checkpoints)" ]; then
        # A kubelet that still ran would write them again.
        control stop kubelet || true
        checkpoints | while IFS= read -r checkpoint; do rm -f "$checkpoint"; done
    fi
    if is_affected kubelet; then control restart kubelet || say "the kubelet did not start"; fi
    sed -n 's/^unit://p' "$scratch/effects" >"$scratch/units"
    while IFS= read -r unit <&3; do
        restart_unit "$unit" || printf '%s\n' "${unit%.service}" >>"$scratch/not-started"
    done 3<"$scratch/units"
}

# A kubelet that joined by token wrote its own kubeconfig, with the API's address of that time.
server_of() { sed -n 's/^ *server: //p' "$1" 2>/dev/null | tr -d "\"'"; }

needs_new_server() {
    wanted=$(setting bootstrap-server)
    [ -n "$wanted" ] && [ -f "$kubeconfig" ] && [ "$(server_of "$kubeconfig")" != "$wanted" ]
}

follow_server() {
    needs_new_server || return 0
    sed "s|^\\( *server: \\).*|\\1$wanted|" "$kubeconfig" >"$scratch/kubeconfig"
    put "$scratch/kubeconfig" "$kubeconfig"
}

# Whether a certificate that the kubelet got for itself comes from another CA than the one that now signs.
# Each certificate holds the ID of its CA's key. An empty ID matches every certificate.
is_of_old_ca() {
    [ -f "$1" ] && ! sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$1" | grep -v -e ----- | base64 -d |
        od -An -v -tx1 | tr -d ' \n' | grep -q "$(setting ca-key-id)"
}

# Prints the kubelet's certificates that come from the old CA. Once they are removed, the kubelet uses the bundle's
# client certificate, and requests a new serving certificate.
certificates_of_old_ca() {
    serving=$kubelet_certs/kubelet-server-current.pem
    if is_of_old_ca "$serving"; then echo "$serving"; fi
    if ! "$joins_by_token" && is_of_old_ca "$kubelet_pair"; then echo "$kubelet_pair"; fi
}

needs_kubelet_renewal() { "$joins_by_token" && is_of_old_ca "$kubelet_pair"; }

# Makes a kubelet that joined by token renew its certificate without the token, which may have expired. A kubelet
# whose only certificate is inside its kubeconfig uses that certificate to request another at once.
prepare_kubelet_renewal() {
    needs_kubelet_renewal || return 0
    {
        sed '/^users:/,$d' "$kubeconfig"
        printf 'users:\n- name: default-auth\n  user:\n'
        for key in certificate key; do
            printf '    client-%s-data: %s\n' "$key" "$(base64 <"$kubelet_pair" | tr -d '\n')"
        done
    } >"$scratch/kubeconfig"
    put "$scratch/kubeconfig" "$kubeconfig"
    rm "$kubelet_pair"
}

is_renewing() { "$joins_by_token" && is_changed "$kubelet_pair"; }

end_kubelet_renewal() {
    is_renewing || return 0
    put "$(saved_copy_of "$kubeconfig")" "$kubeconfig"
    follow_server
}
