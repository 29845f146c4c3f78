# shellcheck shell=bash
# Real Kubernetes binaries: the last minor with Policy files, the first without dockershim, and the newest.

# shellcheck source=tests/lab/kubernetes.sh
source "$LAB_SOURCE/kubernetes.sh"
kubernetes 1.34 1.22 1.24
