# shellcheck shell=bash
# What builds and signs the tests' package repositories, and dnf, which nodebake asks about RPMs.

packages apt-utils createrepo-c dnf dosfstools gnupg mtools rpm
