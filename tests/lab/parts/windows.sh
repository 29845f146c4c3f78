# shellcheck shell=bash
# PowerShell, what makes a synthetic Windows disk, and readers of NTFS and hives that share no code with libguestfs.

need tools
packages libfsntfs-utils libwin-hivex-perl ntfs-3g reglookup sleuthkit wimtools

POWERSHELL_RELEASE=7.5.4

get_powershell() {
    if has_conda; then
        conda "$SCRATCH/conda" powershell
        cp -a "$SCRATCH/conda/." .
    else
        mkdir bin
        download "https://github.com/PowerShell/PowerShell/releases/download/v$1/powershell-$1-linux-x64.tar.gz" "$SCRATCH/archive"
        tar -xzf "$SCRATCH/archive" -C bin
        chmod 0755 bin/pwsh
    fi
}

entry powershell get_powershell "$POWERSHELL_RELEASE"

# shellcheck source=tests/lab/kubernetes.sh
source "$LAB_SOURCE/kubernetes.sh"
# The two sides of the certificate link's gate.
kubernetes 1.22 1.23
