# shellcheck shell=bash
# The Kubernetes releases that the tests run, and how to get one.

# The newest patch of every minor that conda-forge builds.
KUBERNETES_RELEASES=(1.17.5 1.18.8 1.20.3 1.21.2 1.22.4 1.23.6 1.24.3 1.25.3 1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3)
KUBERNETES_PROGRAMS=(kubeadm kubectl kubelet kube-proxy kube-apiserver kube-scheduler kube-controller-manager)

# kubernetes MINOR...: makes $LAB/kubernetes/MINOR/, with bin/ and a file `version`.
kubernetes() {
    local minor release
    for minor; do
        for release in "${KUBERNETES_RELEASES[@]}"; do
            [[ $release != "$minor".* ]] || entry "kubernetes/$minor" get_kubernetes "$release"
        done
    done
}

get_kubernetes() {
    local release=$1
    echo "v$release" >version
    mkdir bin
    cd bin || exit
    programs "kubernetes-server=$release kubernetes-node=$release kubernetes-client=$release" \
        download_kubernetes "${KUBERNETES_PROGRAMS[@]}"
}

download_kubernetes() {
    local name url
    for name in "${KUBERNETES_PROGRAMS[@]}"; do
        url=https://dl.k8s.io/release/$(<../version)/bin/linux/amd64/$name
        download "$url" "$name"
        download "$url.sha256" "$SCRATCH/sum"
        sha256sum --check --quiet <<<"$(<"$SCRATCH/sum")  $name"
    done
}
