//! The stages that a node passes before it runs a pod, and the log lines that show a stage has failed.

use std::time::Duration;

pub struct Stage {
    pub name: &'static str,
    /// What is true once the stage is reached.
    pub summary: &'static str,
    /// The stage's own time limit. The trial's limit applies too.
    pub patience: Duration,
    pub signs: &'static [Sign],
    /// A pattern for the journal lines that may explain why the stage failed.
    pub relevant_lines: &'static str,
}

/// A sign of failure: a pattern of console or journal lines after which the trial stops waiting.
pub struct Sign {
    pub pattern: &'static str,
    /// How many such lines must appear within the stage.
    pub count: usize,
    pub cause: &'static str,
}

const fn sign(pattern: &'static str, count: usize, cause: &'static str) -> Sign {
    Sign {
        pattern,
        count,
        cause,
    }
}

const fn stage(
    name: &'static str,
    summary: &'static str,
    signs: &'static [Sign],
    relevant_lines: &'static str,
) -> Stage {
    Stage {
        name,
        summary,
        patience: Duration::MAX,
        signs,
        relevant_lines,
    }
}

const PANIC: Sign = sign("Kernel panic - not syncing", 1, "the kernel has panicked");
const KUBELET_EXITS: Sign = sign(
    r"kubelet\.service: Main process exited",
    3,
    "the kubelet keeps exiting",
);
const NO_IMAGE: Sign = sign(
    r#"(ErrImagePull|ImagePullBackOff|failed to get sandbox image).*pod="kube-system/(etcd|kube-(apiserver|controller-manager|scheduler))-"#,
    2,
    "the control plane needs a container image that the node does not hold",
);
const NO_DNS_IMAGE: Sign = sign(
    r#"(ErrImagePull|ImagePullBackOff).*pod="kube-system/coredns-"#,
    2,
    "CoreDNS needs a container image that the node does not hold",
);
const CRASHES: Sign = sign(
    "back-off 40s restarting failed container=(etcd|kube-apiserver)",
    1,
    "etcd or the API server keeps exiting",
);
pub const KUBELET_LINES: &str =
    r#" kubelet\[\d+\]: ([EF]\d|Error|error)|kubelet\.service|nodebake-(apply|etcd|disk|identify)"#;

pub const BOOT: Stage = stage(
    "boot",
    "systemd has mounted the filesystems",
    &[
        PANIC,
        sign(
            "No bootable (device|option)|UEFI Interactive Shell|Missing operating system",
            1,
            "the firmware finds nothing to boot",
        ),
        sign(
            r"^grub( rescue)?>|^boot: |Failed to load ldlinux|Loading \S+ failed",
            1,
            "the boot loader finds no kernel",
        ),
        sign(
            r"^\(initramfs\)|dracut-initqueue.* timeout",
            1,
            "the kernel finds no root filesystem",
        ),
        sign(
            "(?i)(Reached target|You are in) .*emergency mode",
            1,
            "systemd has gone into emergency mode",
        ),
    ],
    "(?i)fail|timed out|emergency",
);

pub const NETWORK: Stage = Stage {
    patience: Duration::from_secs(180),
    ..stage(
        "network",
        "The node has its address",
        &[],
        r"systemd-networkd|NetworkManager|networking\.service|(dhclient|dhcpcd|ifup)\[|nodebake-dhcp|cloud-init.*(?i:fail|error|warn)",
    )
};

pub const RUNTIME: Stage = stage(
    "runtime",
    "The container runtime runs, and the baked images are imported",
    &[sign(
        r"(containerd|crio|docker)\.service: Failed with result",
        3,
        "the container runtime keeps exiting",
    )],
    r"(containerd|crio|dockerd?)(\.service|\[\d+\]: .*(?i:fail|fatal|error))|nodebake-(images|disks)",
);

pub const KUBEADM: Stage = stage(
    "kubeadm",
    "`kubeadm init` or `kubeadm join` has succeeded",
    &[NO_IMAGE, CRASHES],
    KUBELET_LINES,
);

pub const KUBELET: Stage = stage(
    "kubelet",
    "The kubelet stays up",
    &[KUBELET_EXITS],
    KUBELET_LINES,
);

pub const API: Stage = stage(
    "api",
    "The API server says that it is ready",
    &[KUBELET_EXITS, NO_IMAGE, CRASHES],
    KUBELET_LINES,
);

/// The API stage for several etcd members. While they find one another, the API server may exit many times.
pub const SHARED_API: Stage = Stage {
    signs: &[KUBELET_EXITS, NO_IMAGE],
    ..API
};

pub const NODE: Stage = stage(
    "node",
    "The node has joined, and is Ready",
    &[KUBELET_EXITS, NO_IMAGE],
    KUBELET_LINES,
);

pub const POD: Stage = stage(
    "pod",
    "The scheduler has put a pod on the node, and it runs",
    &[
        NO_IMAGE,
        sign(
            r#"Error syncing pod.*(CreatePodSandboxError|KillPodSandbox|ErrImageNeverPull|RunContainerError).*pod="kube-system/nodebake-try-"#,
            4,
            "the pod cannot be started",
        ),
    ],
    KUBELET_LINES,
);

pub const POD_NETWORK: Stage = Stage {
    patience: Duration::from_secs(300),
    ..stage(
        "pod-network",
        "A pod on the first node reaches a pod on this node",
        &[],
        KUBELET_LINES,
    )
};

pub const SERVICE: Stage = Stage {
    patience: Duration::from_secs(600),
    ..stage(
        "service",
        "The node's pod reaches the API at its Service's address",
        &[],
        KUBELET_LINES,
    )
};

pub const DNS: Stage = Stage {
    patience: Duration::from_secs(600),
    ..stage(
        "dns",
        "The node's pod resolves the API's Service name through the cluster's DNS",
        &[NO_DNS_IMAGE],
        KUBELET_LINES,
    )
};

pub const AGENT: Stage = Stage {
    patience: Duration::from_secs(120),
    ..stage(
        "agent",
        "qemu's guest agent answers, on a platform that uses it",
        &[],
        "qemu-g",
    )
};

pub const SCRIPT: Stage = stage("script", "A script of `--run` has succeeded", &[], "^$");

#[cfg(test)]
pub const ALL: [&Stage; 13] = [
    &BOOT,
    &NETWORK,
    &RUNTIME,
    &KUBEADM,
    &KUBELET,
    &API,
    &NODE,
    &POD,
    &POD_NETWORK,
    &SERVICE,
    &DNS,
    &AGENT,
    &SCRIPT,
];
