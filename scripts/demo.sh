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
"$nodebake" bake --base lab/base/base.qcow2 -o demo.qcow2 --force
(umask 077 && "$nodebake" kubeconfig >admin.yaml)

cat <<TEXT

The image is target/demo/demo.qcow2. To boot it (add -enable-kvm where KVM works):

    cd target/demo
    qemu-system-x86_64 -smp 2 -m 2048 -nographic -snapshot -drive file=demo.qcow2,if=virtio \\
        -nic user,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:6443-:6443

Then, in another terminal (without KVM the API takes a few minutes to answer):

    cd target/demo
    lab/kubernetes/1.34/bin/kubectl --kubeconfig admin.yaml --server https://127.0.0.1:6443 get nodes
TEXT
