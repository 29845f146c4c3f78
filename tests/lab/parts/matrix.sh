# shellcheck shell=bash
# On request. Real Kubernetes binaries of every minor, about 7 GiB.

need tools
# shellcheck source=tests/lab/kubernetes.sh
source "$LAB_SOURCE/kubernetes.sh"
kubernetes "${KUBERNETES_RELEASES[@]%.*}"
