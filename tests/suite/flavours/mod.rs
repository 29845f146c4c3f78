//! Scripts and Ansible roles that run in a bake.
