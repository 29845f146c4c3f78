#!/bin/sh
# Creates this machine's iSCSI initiator name and NVMe host IDs, if their folders exist and the files are missing or
# empty.
# It runs early in each boot.
set -eu

# give FILE MODE TEXT
give() {
    if [ ! -d "${1%/*}" ] || [ -s "$1" ]; then return; fi
    echo "$3" >"$1.new"
    chmod "$2" "$1.new"
    sync "$1.new"
    mv "$1.new" "$1"
}

read -r id </proc/sys/kernel/random/uuid
give /etc/iscsi/initiatorname.iscsi 600 "InitiatorName=iqn.2016-04.com.open-iscsi:${id##*-}"
give /etc/nvme/hostid 644 "$id"
if [ -s /etc/nvme/hostid ]; then
    give /etc/nvme/hostnqn 644 "nqn.2014-08.org.nvmexpress:uuid:$(cat /etc/nvme/hostid)"
fi
