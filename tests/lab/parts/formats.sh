# shellcheck shell=bash
# Readers of the platforms' formats that are not ours.

need tools registry
packages libvhdi-utils libvmdk-utils libxml2-utils skopeo virt-v2v
