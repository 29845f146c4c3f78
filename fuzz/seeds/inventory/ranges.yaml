all:
  vars: &shared
    kube_version: "{{ release | default('1.34.3') }}"
    kube_service_addresses: 10.233.0.0/18
    kube_apiserver_port: "{{ 6000 + 443 }}"
  children:
    kube_control_plane:
      hosts:
        cp1: {ip: 10.0.0.1, <<: *shared}
    kube_node:
      hosts:
        w[1:3]: {ip: "10.0.1.{{ inventory_hostname[1:] }}", node_labels: {a: b}}
