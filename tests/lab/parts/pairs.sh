# shellcheck shell=bash
# On request. Real Kubernetes binaries of the minors that judge pairs of settings.

need kubernetes older
# shellcheck source=tests/lab/kubernetes.sh
source "$LAB_SOURCE/kubernetes.sh"
kubernetes 1.29
