# For `packer init`. Packer 1.9 has the qemu builder built in, and does not need this file.
packer {
  required_plugins {
    qemu = {
      source  = "github.com/hashicorp/qemu"
      version = "~> 1.0"
    }
  }
}
