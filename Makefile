# Every target installs what it needs, into the lab's cache outside the checkout.

# Where the set-up puts Rust on a machine that has none, and where Debian keeps its disk tools.
export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin

SETUP := tests/lab/setup.sh
# Runs the tests of the tier that TIER names, one at a time. `make test` fails while a tier has no target.
SLOW := cargo test --locked --test suite -- --test-threads=1

.PHONY: build demo lint test test-smoke test-inputs test-boot test-cloud test-cluster test-day-two test-site test-tutorial test-matrix test-disk \
	test-upstream test-windows test-packer test-kubeadm test-kubeadm-boot test-prepared test-laws test-faults \
	test-bases test-release test-delivery test-rollout bench fuzz docs dist install-plugin

build:
	cargo build --locked --release

demo:
	scripts/demo.sh

lint:
	$(SETUP) lint
	cargo fmt --version && cargo clippy --version || rustup component add rustfmt clippy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck -x .ci/run $$(git ls-files '*.sh')
	mypy --strict --cache-dir=/dev/null scripts/tables crates/disk/src/guestfs/ansible

test:
	$(SETUP)
	TIER=quick cargo test --locked

# Runs every slow test until its inputs are built.
test-inputs:
	$(SETUP)
	$(SETUP) day-two kubeadm site
	REHEARSAL=true cargo test --locked --test suite

test-boot:
	$(SETUP)
	TIER=boot $(SLOW)

test-cloud:
	$(SETUP)
	$(SETUP) cloud kubeadm
	TIER=cloud $(SLOW)

test-cluster:
	$(SETUP)
	TIER=cluster $(SLOW)

test-smoke:
	$(SETUP)
	$(SETUP) day-two
	TIER=smoke $(SLOW)

test-day-two: test-smoke
	tests/lab/released.sh
	TIER=day-two $(SLOW)

test-site:
	$(SETUP)
	$(SETUP) day-two cloud site
	TIER=site $(SLOW)

test-tutorial:
	$(SETUP)
	$(SETUP) cloud
	TIER=tutorial $(SLOW)

# It needs the internet. With MIRROR=lab, a server on loopback stands in for the upstream hosts.
test-upstream:
	$(SETUP)
	$(SETUP) cloud kubeadm
	TIER=upstream $(SLOW)

test-matrix:
	$(SETUP) matrix
	TIER=matrix $(SLOW)

test-disk:
	$(SETUP)
	$(SETUP) disks
	TIER=disk $(SLOW)

test-windows:
	$(SETUP)
	$(SETUP) wine
	TIER=windows $(SLOW)
	TIER=matrix $(SLOW) windows::render::every_minor

test-packer:
	$(SETUP)
	$(SETUP) kubeadm container
	TIER=packer $(SLOW)

test-kubeadm:
	$(SETUP)
	$(SETUP) kubeadm
	TIER=kubeadm $(SLOW)

test-kubeadm-boot:
	$(SETUP)
	$(SETUP) kubeadm
	TIER=kubeadm-boot $(SLOW)

test-prepared:
	$(SETUP)
	TIER=prepared $(SLOW)

test-bases:
	$(SETUP)
	$(SETUP) arm64 guarded pairs
	TIER=bases $(SLOW)

test-release:
	$(SETUP)
	$(SETUP) container roles scanners
	TIER=release $(SLOW)

test-delivery:
	$(SETUP)
	$(SETUP) buildah cloud guarded kubeadm seeds site
	TIER=delivery $(SLOW)

test-rollout:
	$(SETUP)
	$(SETUP) day-two site
	TIER=rollout $(SLOW)

test-laws:
	$(SETUP)
	TIER=laws $(SLOW)

test-faults:
	$(SETUP)
	TIER=faults $(SLOW)

bench:
	scripts/bench.sh

fuzz:
	scripts/fuzz.sh

# Rewrites the pages of docs/ that are made from the code. `make test` fails while one is stale.
docs:
	NODEBAKE_WRITE_DOCS=1 cargo test --locked --lib manual::

dist:
	scripts/dist.sh

install-plugin:
	scripts/install-plugin.sh
