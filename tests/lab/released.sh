#!/bin/bash
# Builds the last release from git's history, as target/released/debug/nodebake.
set -euo pipefail
commit=33f46c86481022e0bcf7dcadda27c5ac4c382c3e
cd "$(dirname "$0")/../.."
source=target/released/$commit
if [[ ! -d $source ]]; then
    git cat-file -e "$commit" 2>/dev/null || git fetch --depth 1 origin "$commit"
    mkdir -p "$source.new"
    git archive "$commit" | tar --extract --directory "$source.new"
    mv "$source.new" "$source"
fi
cargo build --locked --manifest-path "$source/Cargo.toml" --target-dir target/released --bin nodebake
