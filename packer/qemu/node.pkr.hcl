# Boots a cloud image in qemu to provision it, then bakes a worker from the result.
#
#   ssh-keygen -t ed25519 -N '' -f build-key
#   packer init packer/qemu
#   packer build -var ssh_key=build-key packer/qemu

variable "ssh_key" {
  type        = string
  description = "A private key for the build's account, with its .pub beside it."
}

variable "image" {
  type        = string
  default     = "https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2"
  description = "The URL or path of an image with cloud-init."
}

variable "image_checksum" {
  type    = string
  default = "file:https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS"
}

variable "accelerator" {
  type        = string
  default     = "kvm"
  description = "Set it to tcg where there is no KVM."
}

variable "commands" {
  type        = list(string)
  default     = ["apt-get update", "DEBIAN_FRONTEND=noninteractive apt-get -y install conntrack iptables"]
  description = "What to run as root in the booted image."
}

variable "size" {
  type    = string
  default = "20G"
}

variable "kubernetes_version" {
  type    = string
  default = "v1.34.3"
}

variable "output" {
  type    = string
  default = "out/node.qcow2"
}

variable "set" {
  type        = map(string)
  default     = {}
  description = "More settings of the spec, by path."
}

locals {
  user = "builder"
}

source "qemu" "base" {
  iso_url          = var.image
  iso_checksum     = var.image_checksum
  disk_image       = true
  skip_resize_disk = true
  accelerator      = var.accelerator
  memory           = 1024
  headless         = true
  output_directory = "output-base"

  cd_label = "cidata"
  cd_content = {
    "meta-data" = "instance-id: packer\n"
    "user-data" = "#cloud-config\n${yamlencode({
      users = [{
        name                = local.user
        sudo                = "ALL=(ALL) NOPASSWD:ALL"
        ssh_authorized_keys = [trimspace(file(abspath("${var.ssh_key}.pub")))]
      }]
    })}"
  }

  ssh_username         = local.user
  ssh_private_key_file = var.ssh_key
  ssh_timeout          = "15m"
  shutdown_command     = "sudo systemctl poweroff"
}

build {
  sources = ["source.qemu.base"]

  provisioner "shell" {
    # Wait for cloud-init to finish. A failed cloud-init module is shown, but does not stop the build.
    inline          = concat(["cloud-init status --wait --long || true"], var.commands)
    execute_command = "sudo sh -e '{{ .Path }}'"
  }

  # Packer deletes the builder's output when the first post-processor of a chain fails,
  # unless another chain, such as this one, keeps it.
  post-processor "manifest" {
    output = "output-base/packer-manifest.json"
  }

  post-processors {
    post-processor "nodebake" {
      spec   = "${path.root}/../nodebake.yaml"
      node   = "pool"
      output = var.output
      size   = var.size
      set = merge({
        "kubernetes.version"      = var.kubernetes_version
        "nodes.pool.sysprep.user" = local.user
      }, var.set)
    }

    post-processor "checksum" {
      checksum_types = ["sha256"]
      output         = "${dirname(var.output)}/SHA256SUMS"
    }

    post-processor "manifest" {
      output = "${dirname(var.output)}/packer-manifest.json"
    }
  }
}
