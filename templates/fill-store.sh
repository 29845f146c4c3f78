{# Runs inside the image during a bake. Its arguments are the programs that the bake brings, and then the archives. #}
work=/run/nodebake-store
mkdir -p "$work/bin"
PATH=$work/bin:{{ bin | sh }}:$PATH
{% for name in brought %}
chmod +x "$1"
ln -s "$1" "$work/bin/{{ name }}"
shift
{% endfor %}
cat >"$work/config.toml" <<CONFIG
version = 2
imports = []
root = "{{ root }}"
state = "$work/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
[grpc]
address = "$work/socket"
CONFIG
containerd --config "$work/config.toml" --log-level error &
daemon=$!
until [ -S "$work/socket" ]; do
    kill -0 "$daemon"
    sleep 1
done
images() { ctr --address "$work/socket" --connect-timeout 5m --namespace k8s.io images "$@"; }
{% for archive in archives %}

{% if archive.is_gzipped %}
gzip -dc "$1" | images import -
{% else %}
images import "$1"
{% endif %}
rm "$1"
shift
{% for tag in archive.tags %}
images tag --force {{ tag["from"] | sh }} {{ tag.to | sh }}
{% endfor %}
{% for name in archive.names %}
images label {{ name | sh }} io.cri-containerd.pinned=pinned >/dev/null
{% endfor %}
{% endfor %}

kill "$daemon"
wait "$daemon"
# Each machine's containerd makes its own ID.
rm -f {{ root | sh }}/io.containerd.grpc.v1.introspection/uuid
