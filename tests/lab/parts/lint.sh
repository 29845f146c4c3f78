# shellcheck shell=bash
# What `make lint` needs besides Rust.

packages git mypy python3-typeshed shellcheck
