# The same release from Packer: packer build release.pkr.hcl
source "null" "release" {
  communicator = "none"
}

build {
  sources = ["source.null.release"]

  post-processor "nodebake" {
    spec   = "${path.root}/nodebake.yaml"
    all    = true
    output = "out"
  }
}
