# Bakes a worker from a disk image that you already have. No virtual machine is booted.
#
#   packer build -var image=debian-12-genericcloud-amd64.qcow2 packer/image

variable "image" {
  type        = string
  description = "A Linux disk image. It is never written."
}

variable "size" {
  type        = string
  default     = "20G"
  description = "The size of the new disk; empty keeps the image's."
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

source "null" "image" {
  communicator = "none"
}

build {
  sources = ["source.null.image"]

  post-processors {
    post-processor "artifice" {
      files = [var.image]
    }

    post-processor "nodebake" {
      spec   = "${path.root}/../nodebake.yaml"
      node   = "pool"
      output = var.output
      size   = var.size
      set    = merge({ "kubernetes.version" = var.kubernetes_version }, var.set)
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
