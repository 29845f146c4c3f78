# shellcheck shell=bash
# addons/helm and addons/kustomize, and the tools with which tests move the clock and kill at a system call.

packages faketime git strace

get_addon_tools() {
    local helm=$1 kustomize=$2
    programs "kubernetes-helm=$helm kustomize=$kustomize" download_addon_tools helm kustomize
}

download_addon_tools() {
    local chart=https://get.helm.sh/helm-v$helm-linux-amd64.tar.gz
    local folder=https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv$kustomize
    local archive=kustomize_v${kustomize}_linux_amd64.tar.gz
    download_checked "$chart" "$chart.sha256sum"
    download_checked "$folder/$archive" "$folder/checksums.txt"
    tar --extract --no-same-owner --strip-components 1 --file "$SCRATCH/${chart##*/}" linux-amd64/helm
    tar --extract --no-same-owner --file "$SCRATCH/$archive" kustomize
}

entry addons get_addon_tools 4.2.0 5.8.1
