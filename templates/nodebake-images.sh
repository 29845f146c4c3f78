{# Runs at each boot, before the kubelet. #}
#!/bin/sh
# Imports each archive once. The archives stay, so that a lost image comes back at the next run.
set -eu
# A runtime that nodebake installed lies beside this script.
PATH=${0%/*}:$PATH

{% if runtime == "containerd" %}
list() { ctr -n k8s.io images list --quiet; }
load() { ctr -n k8s.io images import -; }
tag() { ctr -n k8s.io images tag --force "$1" "$2"; }
# The label keeps the kubelet from collecting the image.
pin() { ctr -n k8s.io images label "$1" io.cri-containerd.pinned=pinned >/dev/null; }
has() { echo "$present" | grep -qxF "$1"; }
{% else %}
{% set tool = "docker" if runtime == "docker" else "podman" %}
list() { {{ tool }} images --quiet; }
load() { {{ tool }} load; }
tag() { {{ tool }} tag "$1" "$2"; }
has() { [ -n "$present" ] && {{ tool }} image inspect "$1" >/dev/null 2>&1; }
{% endif %}

is_imported() {
{% if not is_filled %}
    [ -e "$1.imported" ] || return
{% endif %}
    shift
    for name; do has "$name" || return; done
}

unpack() {
    case "$1" in
    *.gz) gzip -dc "$1" | load ;;
    *) load <"$1" ;;
    esac
}

tries=0
until present=$(list); do
    tries=$((tries + 1))
    [ "$tries" -lt 60 ] || exit 1
    sleep 1
done
{% for archive in archives %}

if ! is_imported {{ archive.path | sh }} {{ archive.names | map("sh") | join(" ") }}; then
    unpack {{ archive.path | sh }}
{% for tag in archive.tags %}
    tag {{ tag["from"] | sh }} {{ tag.to | sh }}
{% endfor %}
{% for name in archive.names if runtime == "containerd" %}
    pin {{ name | sh }}
{% endfor %}
    touch {{ (archive.path ~ ".imported") | sh }}
fi
{% endfor %}
