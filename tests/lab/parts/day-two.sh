# shellcheck shell=bash
# On request. Kubernetes 1.33, to upgrade from.

need base
# shellcheck source=tests/lab/parts/images.sh
source "$LAB_SOURCE/parts/images.sh"
# shellcheck source=tests/lab/kubernetes.sh
source "$LAB_SOURCE/kubernetes.sh"

kubernetes 1.33
RECIPE="$(stamp images/1.34) $(stamp kubernetes/1.33)" entry images/1.33 make_images 1.33
