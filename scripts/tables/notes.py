"""Facts that neither a binary nor the source at hand gives."""

# Flags from before 1.17, and those that its `--help` hides.
OLD_FLAGS = {
    "kubelet": """
        allow-privileged api-servers auth-path babysit-daemons cadvisor-port configure-cbr0 containerized
        docker-disable-shared-pid enable-cri enable-custom-metrics experimental-fail-swap-on experimental-nvidia-gpus
        experimental-qos-reserved host-ipc-sources host-network-sources host-pid-sources low-diskspace-threshold-mb
        manifest-url-header network-plugin-dir outofdisk-transition-frequency reconcile-cidr require-kubeconfig resource-container
        rkt-api-endpoint rkt-path rkt-stage1-image""",
    "kube-proxy": "cleanup-iptables cleanup-ipvs conntrack-max resource-container",
    "kube-apiserver": """
        address basic-auth-file deserialization-cache-size enable-logs-handler enable-swagger-ui etcd-quorum-read
        experimental-bootstrap-token-auth experimental-encryption-provider-config experimental-keystone-ca-file
        experimental-keystone-url insecure-bind-address insecure-port kubelet-port kubelet-read-only-port port
        public-address-override repair-malformed-updates service-account-api-audiences ssh-keyfile ssh-user
        storage-version storage-versions tls-ca-file""",
    "kube-scheduler": "failure-domains",
    "kube-controller-manager": """
        allow-untagged-cloud cloud-provider-gce-lb-src-cidrs deleting-pods-burst deleting-pods-qps
        horizontal-pod-autoscaler-downscale-delay horizontal-pod-autoscaler-upscale-delay
        horizontal-pod-autoscaler-use-rest-clients insecure-experimental-approve-all-kubelet-csrs-for-group
        node-sync-period register-retry-count""",
}

# From release notes: the component or any, the minor that removed the flags, and patterns for their names.
REMOVED_FLAGS = [
    ("kube-apiserver", 19, "basic-auth-file"),
    (
        "*",
        26,
        """add-dir-header alsologtostderr log-backtrace-at log-dir log-file log-file-max-size logtostderr one-output
        skip-headers skip-log-headers stderrthreshold""",
    ),
    ("kubelet", 35, "pod-infra-container-image"),
    (
        "kubelet",
        37,
        """application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace
        enable-load-reader event-storage-age-limit event-storage-event-limit global-housekeeping-interval
        log-cadvisor-usage machine-id-file storage-driver-*""",
    ),
    ("kube-controller-manager", 37, "concurrent-service-syncs"),
]
