#!/bin/bash
# fuzz.sh [TARGET...]: fuzzes each parser for FUZZ_SECONDS (600), one at a time. Installs cargo-fuzz if it is missing.
# An input that breaks one is kept in fuzz/artifacts/TARGET.
set -euo pipefail
cd "$(dirname "$0")/.."

PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
if ! command -v c++ >/dev/null; then
	echo "libFuzzer needs a C++ compiler; install g++" >&2
	exit 1
fi
command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz

# Valid inputs to start from, beside those in fuzz/seeds.
seed_inventory() { cp examples/inventory/hosts.ini "$1"; }

seed_var_files() { :; }

seed_settings() {
	for spec in examples/*/nodebake.yaml; do
		cp "$spec" "$1/$(basename "$(dirname "$spec")")"
	done
}

seed_image_archive() {
	local members
	members=$(mktemp -d)
	sed -n 2p fuzz/seeds/image_archive/docker.txt >"$members/manifest.json"
	sed -n 4p fuzz/seeds/image_archive/docker.txt >"$members/c.json"
	tar -C "$members" -b 1 --format=pax -cf "$1/pax" manifest.json c.json
	tar -C "$members" -b 1 -czf "$1/gzip" manifest.json c.json
	rm -r "$members"
}

seed_disk() {
	local label
	for label in dos gpt; do
		truncate --size 64K "$1/$label"
		printf 'label: %s\nstart=40, size=16\n' "$label" | PATH=$PATH:/usr/sbin sfdisk --quiet "$1/$label"
	done
	qemu-img convert -f raw -O qcow2 "$1/gpt" "$1/plain.qcow2"
	qemu-img convert -f raw -O qcow2 -c "$1/dos" "$1/compressed.qcow2"
}

seed_packer() {
	local call='\x82\xadServiceMethod\xb7PostProcessor.Configure\xa3Seq\x01\x81\xa7Configs\x92'
	local packer='\x81\xb1packer_build_name\xa1a'
	printf '%b' "$call$packer"'\xc4\x24{"value":{"output":"{{.BuildName}}"}}' >"$1/hcl"
	printf '%b' "$call"'\x82\xa6output\xb2{{ build_name }}.x\xa4tags\x91\xac{{user "a"}}'"$packer" >"$1/legacy"
	printf '%b' '\0\x01\0\x01\0\0\0\x01\0\0\0\0' '\0\0\0\0\0\0\0\x01\0\0\0\x04abcd' >"$1/frames"
}

# The same versions of every crate as the program has.
cp Cargo.lock fuzz/
(($#)) || mapfile -t targets < <(cargo fuzz list)
for target in "$@" "${targets[@]}"; do
	corpus=fuzz/corpus/$target
	mkdir -p "$corpus"
	[[ ! -d fuzz/seeds/$target ]] || cp "fuzz/seeds/$target"/* "$corpus"
	"seed_$target" "$corpus"
	# Stable Rust has no sanitizers. A debug build checks every overflow and assertion.
	cargo fuzz run --dev --sanitizer none "$target" -- \
		-max_total_time="${FUZZ_SECONDS:-600}" -timeout=60 -rss_limit_mb=1024 -print_final_stats=1
done
