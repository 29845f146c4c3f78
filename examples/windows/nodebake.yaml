# Generic Windows workers, which `kubeadm join` finishes after boot.
#
#   nodebake bake --node win --base server-2022.vhdx -o win.vhdx
#   nodebake render --node win -o win.zip
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
  bootstrap: kubeadm
artifacts:
  windows/amd64:
    # kubelet.exe, kubeadm.exe, kube-log-runner.exe, nssm.exe, and containerd's three programs.
    binaries: bin
defaults:
  os: windows
  # Keeps Linux pods that have no node selector off these nodes.
  taints: ["os=windows:NoSchedule"]
nodes:
  win: {}
  win-nssm:
    windows:
      serviceManager: nssm
