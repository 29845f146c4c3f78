#!/bin/bash
# Bakes one shard of the nodes into out/VERSION/. Run this script beside nodebake.yaml. See docs/ci.md.
#
#   bake-shard.sh VERSION I/N [OPTION...]
#
# Options go to nodebake, which takes the state's key from $NODEBAKE_AGE_KEY.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 VERSION I/N [OPTION...]" >&2
    exit 2
fi
version=$1 shard=$2
shift 2

# The bake is outside out/, so that an interrupted job leaves no key where the pipeline collects files.
stage=$(mktemp -d .baking-XXXXXX)
trap 'rm -rf "$stage"' EXIT
result=$(nodebake bake --all --shard "$shard" --set "kubernetes.version=$version" --read-only-state --json \
    --output "$stage" "$@")

# Anyone who can read a pipeline can download its artifacts, so an image that holds a secret is encrypted as the state is.
recipients=$(nodebake spec --json | jq -r '[.state.recipients] | flatten[]')
jq -r '.outputs[] | select(.holdsSecrets) | .path' <<<"$result" | while read -r image; do
    age --encrypt --recipients-file - --output "$image.age" "$image" <<<"$recipients"
    rm "$image"
done

jq --arg stage "$stage/" '(.outputs[].path, .outputs[].provenance[], .shared[].path) |= ltrimstr($stage)' \
    <<<"$result" >"$stage/shard-${shard%/*}.json"
mkdir -p "out/$version"
(cd "$stage" && cp --recursive --link --force . "../out/$version")
