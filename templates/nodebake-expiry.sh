{# Runs on each Linux node of a static cluster. #}
#!/bin/sh
# Warns once a day of each certificate that ends soon. With `once`, it looks a single time.
set -eu

# check NAME WARN_FROM END REMEDY, with the times in seconds since 1970.
check() {
    now=$(date +%s)
    if [ "$now" -ge "$3" ]; then
        echo "the certificate $1 has expired. Run 'nodebake certs $4', and update this node"
    elif [ "$now" -ge "$2" ]; then
        echo "the certificate $1 expires in $((($3 - now) / 86400)) days. Run 'nodebake certs $4', and update this node"
    fi
}

while :; do
{% for it in certificates %}
    check {{ it.name | sh }} {{ it.warn_from }} {{ it.end }} {{ it.remedy }}
{% endfor %}
    [ "${1:-}" != once ] || exit 0
    sleep 86400
done
