# shellcheck shell=bash
# The judges of certificates, JUnit files, SBOMs and rpm databases.

packages openssl libxml2-utils rpm python3-pip

cyclonedx_validator() {
    quietly /usr/bin/python3 -m pip install --no-cache-dir --target . 'cyclonedx-python-lib[json-validation]>=8'
}

RECIPE=$(/usr/bin/python3 --version) entry cyclonedx cyclonedx_validator
