#!/bin/sh
# Runs inside the image, as root and with no network.
set -eu

mkdir -p /etc/ssh/sshd_config.d
echo 'PasswordAuthentication no' >/etc/ssh/sshd_config.d/10-no-passwords.conf
