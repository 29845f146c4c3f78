# shellcheck shell=bash
# On request. The readers of SBOMs and provenance: scanners/{trivy,grype,syft,cosign}, and SPDX's own validator.

need verify

get_scanners() {
    programs "trivy=$1 grype=$2 syft=$3 cosign=$4" needs_micromamba trivy grype syft cosign
}

needs_micromamba() { die "the part 'scanners' comes from conda-forge; install micromamba"; }

spdx_validator() {
    quietly /usr/bin/python3 -m pip install --no-cache-dir --target . 'spdx-tools>=0.8'
}

entry scanners get_scanners 0.70.0 0.110.0 1.44.0 3.0.4
RECIPE=$(/usr/bin/python3 --version) entry spdx spdx_validator
