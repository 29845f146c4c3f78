{# Runs before each start of the kubelet, on a node whose base nodebake has not seen. #}
#!/bin/sh
# Links the CNI plugins of the distribution's package into the directory where the runtime looks.
set -eu
bin={{ bin | sh }}
for plugin in {{ plugins }}; do
    for packaged in /usr/lib/cni /usr/libexec/cni; do
        if [ -x "$packaged/$plugin" ] && [ ! -e "$bin/$plugin" ]; then
            mkdir -p "$bin"
            ln -sf "$packaged/$plugin" "$bin/$plugin"
        fi
    done
done
