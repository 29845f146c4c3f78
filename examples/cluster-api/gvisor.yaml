# The same images with gVisor: nodebake bake -f gvisor.yaml --all -o out
extends: nodebake.yaml
nodes:
  capi:
    image: {name: "acme-gvisor-{group2}-{arch}-{version}-{provider}", tags: {sandbox: gvisor}}
    files:    # put a release's date in place of `latest`, or a locked download will go stale
      - path: /usr/local/bin/runsc
        url: https://storage.googleapis.com/gvisor/releases/release/latest/{machine}/runsc
        checksum: https://storage.googleapis.com/gvisor/releases/release/latest/{machine}/runsc.sha512
        mode: "0755"
      - path: /usr/local/bin/containerd-shim-runsc-v1
        url: https://storage.googleapis.com/gvisor/releases/release/latest/{machine}/containerd-shim-runsc-v1
        checksum: https://storage.googleapis.com/gvisor/releases/release/latest/{machine}/containerd-shim-runsc-v1.sha512
        mode: "0755"
    containerd:
      config:
        plugins:
          io.containerd.cri.v1.runtime: {containerd: {runtimes: {gvisor: {runtime_type: io.containerd.runsc.v1}}}}
