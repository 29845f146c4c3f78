# shellcheck shell=bash
# strace, which stops nodebake at a chosen system call, or makes that call fail.

packages strace
