#!/bin/bash
# Writes src/release/tables/: the flags, fields and feature gates of each Kubernetes minor.
#
#   tables.sh SOURCES
#
# SOURCES has a checkout of Kubernetes for each minor, in folders named like 1.34. Run `tests/lab/setup.sh matrix` first.
set -euo pipefail
sources=$(realpath "${1:?name the folder of checkouts}")
cd "$(dirname "$0")/.."

# A Kubernetes program is never run where it could reach a network.
exec unshare --map-root-user --net python3 -B scripts/tables/generate.py \
    "${NODEBAKE_LAB:-/var/cache/nodebake-lab}/kubernetes" "$sources" src/release/tables
