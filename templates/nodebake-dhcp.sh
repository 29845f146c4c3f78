#!/bin/sh
# Turns DHCP on for this boot, if nothing else configures the network.
# It runs at each boot of a node that has no `network`, after cloud-init has written any configuration.
set -eu

for file in /etc/systemd/network/*.network /run/systemd/network/*.network; do
    [ ! -s "$file" ] || exit 0
done
[ -z "$(ip -o address show scope global 2>/dev/null)" ] || exit 0

echo "nodebake-dhcp: nothing configures the network, so DHCP is used"
mkdir -p /run/systemd/network
printf '[Match]\nName=en* eth*\n\n[Network]\nDHCP=yes\n' >/run/systemd/network/zz-nodebake.network
systemctl --no-block restart systemd-networkd.service
