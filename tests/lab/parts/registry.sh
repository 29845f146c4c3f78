# shellcheck shell=bash
# A real registry to download from, and real runtimes to load the result: registry/bin/*.

# The packages are unpacked, not installed, as installing them would start their daemons.
unpack_programs() {
    local package program
    apt_get update >/dev/null 2>&1 || true
    (cd "$SCRATCH" && quietly apt_get download docker-registry containerd docker.io runc)
    for package in "$SCRATCH"/*.deb; do
        dpkg-deb --extract "$package" "$SCRATCH/root"
    done
    mkdir bin
    for program in docker-registry containerd ctr dockerd runc; do
        cp "$(find "$SCRATCH"/root/usr/{bin,sbin} -name "$program" -print -quit)" bin/
    done
}

packages curl libdevmapper1.02.1
entry registry unpack_programs
