# shellcheck shell=bash
# On request. The lower layer of nodebake's container image as container/tools.tar, and a runtime for the image.

need tools
command -v runc >/dev/null || packages runc
packages umoci

script=$LAB_SOURCE/../../scripts/container.sh

make_tools_layer() { quietly "$script" tools tools.tar; }

RECIPE=$(sed -n '/^tools()/,/^}/p' "$script") entry container make_tools_layer
