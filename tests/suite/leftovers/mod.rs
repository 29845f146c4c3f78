//! What a base brings with it: leftovers of its build, drop-ins, a firewall and SELinux.
