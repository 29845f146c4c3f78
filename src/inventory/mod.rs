//! Reads Ansible inventories.
