# Bakes a Windows worker from a Windows Server image that was fully shut down. Windows is not booted.
#
#   packer build -var image=server-2022.vhdx packer/windows

variable "image" {
  type        = string
  description = "A Windows Server disk image with the Containers feature. It is never written."
}

variable "kubernetes_version" {
  type    = string
  default = "v1.34.3"
}

variable "output" {
  type    = string
  default = "out/windows.vhdx"
}

variable "set" {
  type        = map(string)
  default     = {}
  description = "More settings of the spec, by path."
}

source "null" "windows" {
  communicator = "none"
}

build {
  sources = ["source.null.windows"]

  post-processors {
    post-processor "artifice" {
      files = [var.image]
    }

    post-processor "nodebake" {
      spec   = "${path.root}/../nodebake.yaml"
      node   = "win"
      output = var.output
      set    = merge({ "kubernetes.version" = var.kubernetes_version }, var.set)
    }

    post-processor "manifest" {
      output = "${dirname(var.output)}/packer-manifest.json"
    }
  }
}
