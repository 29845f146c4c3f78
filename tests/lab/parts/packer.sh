# shellcheck shell=bash
# Packer 1.15 and 1.9 as packer/MINOR/packer, and actionlint/actionlint. 1.9 is the last with the qemu builder built in.

need tools
packages dpkg-dev genisoimage git man-db openssh-client zip

get_packer() {
    local release=$1
    programs "packer=$release" download_packer packer
}

download_packer() {
    local folder=https://releases.hashicorp.com/packer/$release zip=packer_${release}_linux_amd64.zip
    download_checked "$folder/$zip" "$folder/packer_${release}_SHA256SUMS"
    unzip -q "$SCRATCH/$zip" packer
}

get_actionlint() {
    local release=$1
    programs "actionlint=$release" download_actionlint actionlint
}

download_actionlint() {
    local folder=https://github.com/rhysd/actionlint/releases/download/v$release name=actionlint_$release
    download_checked "$folder/${name}_linux_amd64.tar.gz" "$folder/${name}_checksums.txt"
    tar --extract --no-same-owner --file "$SCRATCH/${name}_linux_amd64.tar.gz" actionlint
}

entry packer/1.15 get_packer 1.15.1
entry packer/1.9 get_packer 1.9.5
entry actionlint get_actionlint 1.7.12
