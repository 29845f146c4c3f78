# A telco layout: RSA certificates that last five years, an admin kubeconfig for root on the
# control plane, a certificate for the DANM network plugin, and keys that `kube` can read.
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
cluster:
  name: telco
  serviceSubnet: 10.254.0.0/16
  podSubnet: 10.244.0.0/16
pki:
  keyAlgorithm: rsa-2048
  leafLifetime: 1825d
  certificates:
    kube-admin:
      organization: system:masters
      roles: [control-plane]          # on a worker, admin rights would be refused
      kubeconfig: {path: /root/.kube/config}
    danm:
      kubeconfig: {path: /etc/kubernetes/kubeconfig/danmc.yml}
defaults:
  kubelet:
    readers: [kube]
nodes:
  master1: {roles: [control-plane], address: 192.168.12.11}
  worker1: {roles: [worker], address: 192.168.12.21}
