# Copy to .github/workflows/images.yml, with bake-shard.sh and the spec at the top of the repository.
# It needs the secret NODEBAKE_AGE_KEY, and the variable NODEBAKE_IMAGE with the name of nodebake's container image.
name: Node images

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  NODEBAKE_CACHE: .cache/nodebake

jobs:
  # This job needs no secret, so it works for anyone's pull request.
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    container: ${{ vars.NODEBAKE_IMAGE }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: nodebake diff --since "$BEFORE" --markdown >>"$GITHUB_STEP_SUMMARY"
        env:
          BEFORE: ${{ github.event.pull_request.base.sha }}

  check:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-24.04
    container: ${{ vars.NODEBAKE_IMAGE }}
    steps:
      - uses: actions/checkout@v4
      - run: nodebake certs issue --read-only-state
        env:
          NODEBAKE_AGE_KEY: ${{ secrets.NODEBAKE_AGE_KEY }}

  bake:
    needs: check
    runs-on: ubuntu-24.04
    container: ${{ vars.NODEBAKE_IMAGE }}
    strategy:
      fail-fast: false
      matrix:
        kubernetes: [v1.33.4, v1.34.3]
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: .cache/nodebake
          key: nodebake-${{ matrix.kubernetes }}-${{ matrix.shard }}-${{ hashFiles('nodebake.yaml', 'nodebake.lock') }}
          restore-keys: nodebake-${{ matrix.kubernetes }}-
      - run: ./bake-shard.sh "$KUBERNETES" "$SHARD/3" --size 20G --compress
        env:
          KUBERNETES: ${{ matrix.kubernetes }}
          SHARD: ${{ matrix.shard }}
          NODEBAKE_AGE_KEY: ${{ secrets.NODEBAKE_AGE_KEY }}
      - uses: actions/upload-artifact@v4
        with:
          name: images-${{ matrix.kubernetes }}-${{ matrix.shard }}
          path: out
          compression-level: 0
          retention-days: 7
