# Free addresses on the nodes' own segment, which MetalLB announces by ARP.
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: site, namespace: metallb-system}
spec:
  addresses: [10.77.0.200-10.77.0.220]
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: site, namespace: metallb-system}
