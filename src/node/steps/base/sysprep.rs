//! Takes out of a generic image what its base gathered while it was built or booted.
//! The machine ID, host name and host keys have their steps among the Linux ones.

use anyhow::Result;
use nodebake_core::plan::{Action, Edit, ImagePath};
use nodebake_core::plan::{Effect, Lines};

use crate::node::Node;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::{GENERIC, LINUX};
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::spec::Leftover;

const TAGS: &[&str] = &["sysprep"];

/// Directories, each with the globs of what to remove from it.
type Removals = &'static [(&'static str, &'static [&'static str])];

conditions! {
    USER: "`sysprep.user`", |node| !node.spec.sysprep.user.is_empty();
    KEYS: "`authorizedKeys` not kept", |node| cleans(node, Leftover::AuthorizedKeys);
    CLOUD_INIT: "`cloudInit` not kept", |node| cleans(node, Leftover::CloudInit);
    NETWORK: "`network` not kept", |node| cleans(node, Leftover::Network);
    ENROLLMENT: "`enrollment` not kept", |node| cleans(node, Leftover::Enrollment);
    LOGS: "`logs` not kept", |node| cleans(node, Leftover::Logs);
    CORE_DUMPS: "`coreDumps` not kept", |node| cleans(node, Leftover::CoreDumps);
    SWAP_FILE: "`swapFile` not kept, and swap off", |node| cleans(node, Leftover::SwapFile) && !node.keeps_swap();
    CACHES: "`caches` not kept", |node| cleans(node, Leftover::Caches);
}

pub const STEPS: &[Step] = &[
    Step {
        name: "sysprep-user",
        summary: "Removes the build user, with their home, keys and sudo rules",
        tags: TAGS,
        gate: Gate::when(&[LINUX, USER]),
        run: users,
    },
    Step {
        name: "sysprep-devices",
        summary: "Removes LVM's and blkid's lists of the disks that the base was built on",
        tags: TAGS,
        gate: Gate::when(&[LINUX]),
        run: |_, out| remove(out, DEVICE_LISTS),
    },
    Step {
        name: "sysprep-enrollment",
        summary: "Removes the build machine's identity with Red Hat, Ubuntu Pro, Kerberos, FreeIPA, Samba, Puppet and Salt",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC, ENROLLMENT]),
        run: |_, out| remove(out, ENROLLMENTS),
    },
    Step {
        name: "sysprep-authorized-keys",
        summary: "Removes the base's authorized SSH keys. Keys in `files` stay",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC, KEYS]),
        run: |_, out| remove(out, AUTHORIZED_KEYS),
    },
    Step {
        name: "sysprep-cloud-init",
        summary: "Removes cloud-init's state and sudo rules, and the installer's settings that make it ignore user data",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC, CLOUD_INIT]),
        run: |_, out| remove(out, CLOUD_INIT_STATE),
    },
    Step {
        name: "sysprep-network",
        summary: "Removes DHCP leases, the build machine's name and MAC addresses, and the network files that cloud-init or an installer generated",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC, NETWORK]),
        run: network,
    },
    Step {
        name: "sysprep-secrets",
        summary: "Removes systemd's credential key, the installer's answers and the backups of the account files",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC]),
        run: |cx, out| {
            let kept = Lines::of(&cx.node.spec.sysprep.keep);
            out.on_change(Effect::NewImage)
                .setting("sysprep.keep", kept);
            remove(out, SECRETS)
        },
    },
    Step {
        name: "sysprep-core-dumps",
        summary: "Removes core dumps and crash reports",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC, CORE_DUMPS]),
        run: |_, out| remove(out, DUMPS),
    },
    Step {
        name: "sysprep-swap-file",
        summary: "Removes `/swap.img` and `/swapfile`, which hold what was in memory",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC, SWAP_FILE]),
        run: swap_files,
    },
    Step {
        name: "sysprep-logs",
        summary: "Empties the logs, and removes rotated ones, the journal, local mail and shell histories",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC, LOGS]),
        run: logs,
    },
    Step {
        name: "sysprep-caches",
        summary: "Removes package caches and lists, and temporary files",
        tags: TAGS,
        gate: Gate::when(&[LINUX, GENERIC, CACHES]),
        run: |_, out| remove(out, CACHE_FILES),
    },
];

/// LVM ignores each disk whose serial number its devices file does not list, and without the file it scans them all.
const DEVICE_LISTS: Removals = &[
    ("/etc/lvm/devices", &["system.devices", "backup/*"]),
    ("/etc", &["blkid.tab*", "blkid/blkid.tab*"]),
];

/// The keys and IDs by which a service knows one machine. Clones that shared them would pass for that machine.
const ENROLLMENTS: Removals = &[
    ("/etc/pki", &["{consumer,entitlement}/*"]),
    ("/etc/sysconfig/rhn", &["systemid", "osad-auth.conf"]),
    ("/etc/insights-client", &["machine-id", ".registered"]),
    (
        "/var/lib/ubuntu-advantage",
        &["machine-token.json", "private/machine-token.json"],
    ),
    ("/etc", &["krb5.keytab", "ipa/default.conf"]),
    ("/var/lib/ipa-client", &["sysrestore/*"]),
    ("/var/lib/sss", &["{db,mc}/*"]),
    ("/var/lib/samba", &["private/secrets.?db"]),
    ("/var/lib/puppet", &["ssl"]),
    ("/etc/puppetlabs/puppet", &["ssl"]),
    ("/etc/salt", &["minion_id", "pki/minion/minion.{pem,pub}"]),
];

const AUTHORIZED_KEYS: Removals = &[
    ("/root/.ssh", &["authorized_keys*"]),
    ("/home", &["*/.ssh/authorized_keys*"]),
];

/// The state of cloud-init. `scripts` and `handlers` in /var/lib/cloud belong to the user, and stay.
const CLOUD_INIT_STATE: Removals = &[
    ("/var/lib/cloud", &["{data,instance,instances,seed,sem}"]),
    ("/etc/sudoers.d", &["90-cloud-init-users"]),
    ("/etc/cloud", &["cloud-init.disabled"]),
    (
        "/etc/cloud/cloud.cfg.d",
        &["99-installer.cfg", "curtin-preserve-sources.cfg"],
    ),
];

const GENERATED_NETWORK: Removals = &[
    (
        "/etc/cloud/cloud.cfg.d",
        &[
            "50-curtin-networking.cfg",
            "90-installer-network.cfg",
            "*subiquity-disable-cloudinit-networking.cfg",
        ],
    ),
    (
        "/etc/netplan",
        &["00-installer-config*.yaml", "50-cloud-init.yaml"],
    ),
    ("/etc/network/interfaces.d", &["50-cloud-init*"]),
    ("/etc/systemd/network", &["10-cloud-init-*"]),
    ("/etc/NetworkManager/system-connections", &["cloud-init-*"]),
    ("/etc/udev/rules.d", &["70-persistent-net.rules"]),
    ("/var/lib/dhclient", &["*.lease*"]),
    ("/var/lib/dhcp", &["dhclient*.lease*"]),
    ("/var/lib/dhcpcd", &["*.lease*", "duid", "secret"]),
    ("/var/lib/NetworkManager", &["*.lease", "secret_key"]),
];

/// The secrets that a base may hold. An installer's answers include the build user's password hash.
const SECRETS: Removals = &[
    ("/var/lib/systemd", &["credential.secret"]),
    ("/root", &["{anaconda,initial-setup,original}-ks.cfg"]),
    ("/etc", &["{passwd,shadow,group,gshadow,subuid,subgid}-"]),
    ("/var/log", &["anaconda", "installer"]),
];

const DUMPS: Removals = &[
    ("/var/lib", &["{systemd,apport}/coredump/*"]),
    ("/var", &["crash/*", "log/dump/*", "spool/abrt/*"]),
];

const LOG_FILES: Removals = &[
    ("/var/log", &["{containers,journal,pods}/*"]),
    ("/var", &["mail/*", "spool/mail/*", "account/pacct?*"]),
    ("/var/lib", &["logrotate.status", "logrotate/*status"]),
    (
        "/root",
        &[".*_history", "anaconda-post.log", "install.log*"],
    ),
    ("/home", &["*/.*_history"]),
];

const ROTATED_LOGS: [&str; 4] = [
    "*.{gz,xz,zst,old}",
    "*.[0-9]",
    "*.[0-9][0-9]",
    "*-[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]",
];

const CACHE_FILES: Removals = &[
    ("/var/cache/apt", &["*.bin", "archives/*.deb"]),
    ("/var/lib/apt/lists", &["*_*"]),
    ("/var/cache", &["{dnf,libdnf5,tdnf,yum,zypp}/*"]),
    ("/var/lib", &["rpm/__db.*", "yum/uuid"]),
    ("/tmp", &["*"]),
    ("/var/tmp", &["*"]),
];

fn cleans(node: &Node, leftover: Leftover) -> bool {
    !node.spec.sysprep.keep.contains(&leftover)
}

fn remove(out: &mut Builder, removals: Removals) -> Result<()> {
    let mut removals = removals.iter();
    removals.try_for_each(|(dir, globs)| out.remove(dir, globs.iter().copied()))
}

fn network(cx: &Context, out: &mut Builder) -> Result<()> {
    remove(out, GENERATED_NETWORK)?;
    // Users also name their own files `01-netcfg.yaml`, and clones can share one that has no address.
    if cx
        .node
        .base
        .known()
        .is_some_and(|facts| facts.has_installers_address)
    {
        out.remove("/etc/netplan", ["01-netcfg.yaml"])?;
    }
    let facts = cx.node.base.known();
    let profiles = facts
        .into_iter()
        .flat_map(|facts| &facts.profiles_of_one_machine);
    let edits = profiles.map(|path| (path.as_str(), Edit::ForgetMachine));
    for (path, edit) in edits.chain([("/etc/hosts", Edit::ForgetName)]) {
        let is_written = out
            .outline
            .claims()
            .any(|claim| claim.path.as_str() == path);
        if !is_written {
            out.clean_file(path, edit)?;
        }
    }
    Ok(())
}

fn swap_files(_: &Context, out: &mut Builder) -> Result<()> {
    let mut paths = vec![ImagePath::new("/swap.img")?, ImagePath::new("/swapfile")?];
    paths.retain(|path| out.outline.claims().all(|claim| claim.path != path));
    out.clean(Action::Delete(paths));
    Ok(())
}

fn users(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let keys = ["sysprep", "user"];
    for user in cx.node.spec.sysprep.user.iter() {
        let is_made =
            |action: &Action| matches!(action, Action::Account(account) if account.name == user.0);
        if user.0 == "root" || out.outline.plan.actions().any(is_made) {
            let message = format!("the node needs `{user}`; name the account that built the base");
            return Err(cx.node.fault(&keys, message));
        }
        out.add(Action::RemoveAccount(user.to_string()));
    }
    Ok(())
}

fn logs(_: &Context, out: &mut Builder) -> Result<()> {
    remove(out, LOG_FILES)?;
    out.clean(Action::Clear {
        dir: ImagePath::new("/var/log")?,
        remove: ROTATED_LOGS.map(String::from).into(),
    });
    Ok(())
}
