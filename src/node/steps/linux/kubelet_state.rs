//! The kubelet's settings that outlive a restart: in its checkpoints, in running pods, or in the API.

use nodebake_core::plan::{Effect, Lines};
use serde_json::Value;

use crate::node::Node;
use crate::node::steps::Entries;
use crate::node::steps::kubernetes::kubelet;
use crate::spec::FlagValues;

/// A part of the kubelet that exits if its checkpoint was written under other settings.
struct Manager {
    checkpoint: &'static str,
    policy: FlagOrField,
    default_policy: &'static str,
    /// The reservation matters only under a policy other than the default.
    reservation: FlagOrField,
}

/// A setting that can be given in two places.
struct FlagOrField {
    flag: &'static str,
    field: &'static str,
}

const MANAGERS: [Manager; 2] = [
    Manager {
        checkpoint: "cpu_manager_state",
        policy: FlagOrField {
            flag: "cpu-manager-policy",
            field: "cpuManagerPolicy",
        },
        default_policy: "none",
        reservation: FlagOrField {
            flag: "reserved-cpus",
            field: "reservedSystemCPUs",
        },
    },
    Manager {
        checkpoint: "memory_manager_state",
        policy: FlagOrField {
            flag: "memory-manager-policy",
            field: "memoryManagerPolicy",
        },
        default_policy: "None",
        reservation: FlagOrField {
            flag: "reserved-memory",
            field: "reservedMemory",
        },
    },
];

/// `config` is the kubelet's configuration, with the user's merged in.
pub fn note_settings(node: &Node, config: &Value, out: &mut Entries) {
    let flags = &node.spec.kubelet.extra_args;
    let value_of =
        |setting: &FlagOrField| match (flags.value(setting.flag), config.get(setting.field)) {
            (Some(text), _) => Some(text.to_owned()),
            (None, Some(Value::String(text))) => Some(text.clone()),
            (None, other) => other.map(Value::to_string),
        };
    let root = flags.value("root-dir").unwrap_or("/var/lib/kubelet");
    for manager in MANAGERS {
        let policy = value_of(&manager.policy).unwrap_or(manager.default_policy.into());
        let reservation = value_of(&manager.reservation)
            .filter(|_| policy != manager.default_policy)
            .map(|value| format!("{} {value}", manager.reservation.field));
        let checkpoint = Effect::RemoveCheckpoint(format!("{root}/{}", manager.checkpoint));
        let lines = Lines::of([policy].into_iter().chain(reservation));
        out.on_change([Effect::Drain, checkpoint, Effect::RestartKubelet])
            .setting(manager.policy.field, lines);
    }

    // Running pods stay in the cgroups that the earlier driver made.
    out.on_change([Effect::Drain, Effect::Reboot])
        .setting("cgroupDriver", Lines::of([node.cgroup_driver()]));

    let mut registered = out.on_change(Effect::Register);
    registered.setting("labels", Lines::of(kubelet::labels(node)));
    registered.setting("taints", Lines::of(&node.spec.taints));
}
