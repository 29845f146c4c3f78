# shellcheck shell=bash
# Ansible, which judges how inventories are read.

packages ansible-core
