# Every target installs what it needs, into the lab's cache outside the checkout.

# Where the set-up puts Rust on a machine that has none, and where Debian keeps its disk tools.
export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin

SETUP := tests/lab/setup.sh
# Runs the ignored tests whose names hold the next word. `make test` fails while no target runs one of them.
SLOW := cargo test --locked --test suite -- --ignored --nocapture --test-threads=1

.PHONY: build demo lint test test-boot test-cloud test-cluster test-day-two test-site test-tutorial test-matrix test-disk \
	test-windows test-packer test-kubeadm test-kubeadm-boot test-prepared test-review test-faults bench fuzz docs dist install-plugin

build:
	cargo build --locked --release

demo:
	scripts/demo.sh

lint:
	$(SETUP) lint
	cargo fmt --version && cargo clippy --version || rustup component add rustfmt clippy
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck -x .ci/run $$(git ls-files '*.sh')
	mypy --strict --cache-dir=/dev/null scripts/tables

test:
	$(SETUP)
	cargo test --locked

test-boot:
	$(SETUP)
	$(SLOW) trial::booted

test-cloud:
	$(SETUP)
	$(SETUP) cloud kubeadm
	$(SLOW) boot::cloud

test-cluster:
	$(SETUP)
	$(SLOW) boot::cluster

test-day-two:
	$(SETUP)
	$(SETUP) day-two
	tests/lab/released.sh
	$(SLOW) day_two::

test-site:
	$(SETUP)
	$(SETUP) day-two cloud site
	$(SLOW) site::booted site::machine

test-tutorial:
	$(SETUP)
	$(SETUP) cloud
	$(SLOW) boot::tutorial

test-matrix:
	$(SETUP) matrix
	$(SLOW) every_minor

test-disk:
	$(SETUP)
	$(SETUP) disks
	$(SLOW) bake::slow

test-windows:
	$(SETUP)
	$(SETUP) wine
	$(SLOW) windows::

test-packer:
	$(SETUP)
	$(SETUP) kubeadm
	$(SLOW) packer::

test-kubeadm:
	$(SETUP)
	$(SETUP) kubeadm
	$(SLOW) kubeadm::join

test-kubeadm-boot:
	$(SETUP)
	$(SETUP) kubeadm
	$(SLOW) kubeadm::qemu

test-prepared:
	$(SETUP)
	$(SLOW) bake::prepared

test-review:
	$(SETUP)
	$(SLOW) sites::keys

test-faults:
	$(SETUP)
	$(SLOW) faults::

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
