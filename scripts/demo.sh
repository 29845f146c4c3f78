#!/bin/bash
# Bakes examples/demo, a single-node cluster, into target/demo/demo.qcow2. Installs what is missing first.
set -euo pipefail
cd "$(dirname "$0")/.."

tests/lab/setup.sh base images
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
cargo build --locked --bin nodebake
nodebake=$(realpath "${CARGO_TARGET_DIR:-target}/debug/nodebake")

mkdir -p target/demo
cp examples/demo/nodebake.yaml target/demo/
cd target/demo
ln -sfn "${NODEBAKE_LAB:-/var/cache/nodebake-lab}" lab
"$nodebake" bake --base lab/base/base.qcow2 -o demo.qcow2 --force --set "cluster.etcd.version=$(<lab/current/etcd.version)"

cat <<TEXT

The image is target/demo/demo.qcow2. To see it boot and run a pod, which takes some minutes without KVM:

    target/debug/nodebake try target/demo/demo.qcow2

With --keep the machine stays up, and you get a kubeconfig for target/demo/lab/kubernetes/1.34/bin/kubectl.
TEXT
