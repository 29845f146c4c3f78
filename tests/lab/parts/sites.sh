# shellcheck shell=bash
# The judge of an encrypted state, and what `diff --since` asks.

packages age git
