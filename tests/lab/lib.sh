# shellcheck shell=bash
# Functions for the scripts in parts/, which setup.sh sources as root under `set -euo pipefail`.

LAB=${NODEBAKE_LAB:-/var/cache/nodebake-lab}
LAB_SOURCE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

say() { printf 'lab: %s\n' "$*" >&2; }

die() {
    say "$@"
    exit 1
}

# need PART...: sets up other parts first.
need() {
    local part
    for part; do
        [[ -f $LAB_SOURCE/parts/$part.sh ]] || die "no part named '$part' in $LAB_SOURCE/parts"
        (
            # shellcheck source=/dev/null
            source "$LAB_SOURCE/parts/$part.sh"
        )
    done
}

# locked NAME COMMAND...: runs the command in a subshell while no other set-up holds NAME.
locked() {
    local name=${1//\//-}
    shift
    mkdir -p "$LAB/.locks"
    (
        flock 9
        "$@" 9>&-
    ) 9>"$LAB/.locks/$name"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || die "$* failed:"$'\n'"$(tail -n 40 <<<"$output")"
}

installed() { [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$1" 2>/dev/null) == ?i* ]]; }

apt_get() { DEBIAN_FRONTEND=noninteractive apt-get -y -o DPkg::Lock::Timeout=900 --no-install-recommends "$@"; }

# packages NAME...: installs those of the Debian packages that are missing.
packages() {
    local name missing=()
    for name; do
        installed "$name" || missing+=("$name")
    done
    ((${#missing[@]} == 0)) || locked apt install_packages "${missing[@]}"
}

install_packages() {
    say "installing $*"
    # One unreachable third-party source must not stop the rest; a real gap fails the install.
    apt_get update >/dev/null 2>&1 || say "apt-get update failed; trying with the lists at hand"
    quietly apt_get install "$@"
}

# entry NAME FUNCTION [ARG...]: makes the directory $LAB/NAME by running the function inside it.
# The directory appears whole or not at all, readable by everyone. It is made again when the function's
# text, its arguments or $RECIPE change; pass the `stamp` of whatever it is built from in one of those.
entry() {
    local name=$1 recipe
    shift
    recipe=$({ declare -f "$1" && printf '%s\n' "$@" "${RECIPE:-}"; } | sha256sum | cut -c1-16)
    [[ $(stamp "$name") == "$recipe" ]] || locked "$name" build_entry "$name" "$recipe" "$@"
}

# stamp NAME: identifies the recipe that an entry was made with. Empty if there is no such entry.
stamp() { cat "$LAB/$1/.recipe" 2>/dev/null || true; }

build_entry() {
    local name=$1 recipe=$2 work=$LAB/.work/${1//\//-}
    shift 2
    [[ $(stamp "$name") != "$recipe" ]] || return 0
    say "making $LAB/$name"
    rm -rf --one-file-system "$work"
    mkdir -p "$work/new" "$work/scratch" "$(dirname "$LAB/$name")"
    (
        cd "$work/new" || exit
        SCRATCH=$work/scratch "$@"
    )
    echo "$recipe" >"$work/new/.recipe"
    chmod -R a+rX "$work/new"
    [[ ! -e $LAB/$name ]] || mv "$LAB/$name" "$work/old"
    mv "$work/new" "$LAB/$name"
    rm -rf --one-file-system "$work"
}

# The functions below are for use inside an entry, where $SCRATCH is a directory that is thrown away.

# download URL FILE
download() { curl --fail --silent --show-error --location --retry 3 --output "$2" "$1"; }

# download_checked URL CHECKSUMS_URL: puts the file in $SCRATCH, under its own name.
download_checked() {
    download "$1" "$SCRATCH/${1##*/}"
    download "$2" "$SCRATCH/sums"
    (cd "$SCRATCH" && sha256sum --check --quiet --ignore-missing sums)
}

has_conda() { command -v micromamba >/dev/null; }

# conda PREFIX ARG...: installs packages from conda-forge. Their downloads are not kept.
conda() {
    local prefix=$1
    shift
    CONDA_PKGS_DIRS=$SCRATCH/conda-packages MAMBA_ROOT_PREFIX=$SCRATCH/conda-root \
        quietly micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

# programs 'CONDA_SPEC...' FALLBACK NAME...: puts self-contained programs in the current directory, from
# conda-forge where micromamba is installed, else by running the function FALLBACK (the makers' download).
programs() {
    local specs fallback=$2 name
    read -ra specs <<<"$1"
    shift 2
    if has_conda; then
        conda "$SCRATCH/conda" --no-deps "${specs[@]}"
        for name; do
            cp -L "$SCRATCH/conda/bin/$name" "$name"
        done
    else
        "$fallback"
    fi
    chmod 0755 "$@"
}
