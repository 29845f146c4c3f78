use std::fs;
use std::sync::Arc;

use nodebake_core::plan::OnChange;
use nodebake_core::plan::{Content, HostFile};
use nodebake_core::platform::Os;
use nodebake_core::report::Recorder;

use super::*;
use crate::device::BlockDevice;
use crate::working::WorkingDisk;

/// Makes the smallest file that passes for a disk.
fn base(dir: &std::path::Path, mark: u8) -> Base {
    let mut bytes = vec![0; 4 * CLUSTER_BYTES as usize];
    bytes[510..513].copy_from_slice(&[0x55, 0xaa, mark]);
    fs::write(dir.join("base"), bytes).unwrap();
    Base::examine(&dir.join("base"), false, &Recorder::default()).unwrap()
}

#[test]
fn an_entry_with_any_byte_changed_or_cut_off_counts_as_none() {
    let dir = tempfile::tempdir().unwrap();
    let report = &Recorder::default();
    let key = Digest::of("key");
    let disk = Arc::new(WorkingDisk::new(
        base(dir.path(), 0).device(report.cancellation()).unwrap(),
    ));
    disk.begin_layer(dir.path()).unwrap();
    disk.write_at(b"installed", 2 * CLUSTER_BYTES).unwrap();
    disk.zero(0..CLUSTER_BYTES).unwrap();
    let path = dir.path().join("entry");
    write(&File::create(&path).unwrap(), &key, &disk.view(), report).unwrap();
    let whole = fs::read(&path).unwrap();
    let load = |bytes: &[u8], key| {
        fs::write(&path, bytes).unwrap();
        read(File::open(&path).unwrap(), key)
    };
    let [mut expected, mut found] = [1, 2].map(|byte| vec![byte; 4 * CLUSTER_BYTES as usize]);
    disk.read_at(&mut expected, 0).unwrap();
    disk.bottom()
        .with_top_layer(load(&whole, &key).unwrap())
        .read_at(&mut found, 0)
        .unwrap();
    assert!(found == expected);

    let other = Digest::of("another key");
    assert!(load(&whole, &other).is_none());
    for at in (0..whole.len())
        .step_by(5001)
        .chain(whole.len() - 100..whole.len())
    {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        assert!(
            load(&damaged, &key).is_none() && load(&whole[..at], &key).is_none(),
            "{at}"
        );
    }
}

/// A Plan with one package, one preparing script, one secret and the identity steps.
fn node_plan(package: HostFile, script: &str, secret: &str) -> Plan {
    let path = nodebake_core::plan::ImagePath::new("/etc/key").unwrap();
    let access = nodebake_core::plan::Access::root(0o600);
    let actions = [
        Action::Packages(vec![package]),
        Action::Prepare {
            name: "",
            script: script.into(),
            inputs: Vec::new(),
        },
        Action::File {
            path,
            access,
            content: Content::Bytes(secret.into()),
            kind: nodebake_core::plan::FileKind::Secret,
        },
    ];
    let mut plan = Plan::new(Os::Linux);
    plan.entries.extend(actions.map(|action| Entry {
        on_change: OnChange::NOTHING,
        step: "",
        action,
    }));
    plan.entries.extend(IDENTITY_STEPS.map(|step| Entry {
        on_change: OnChange::NOTHING,
        step,
        action: Action::Delete(Vec::new()),
    }));
    plan
}

#[test]
fn the_key_follows_all_that_goes_in_and_nothing_of_the_node() {
    let dir = tempfile::tempdir().unwrap();
    let report = &Recorder::default();
    let keys = |mark, package: &str, script: &str, size, secret: &str| {
        let path = dir.path().join("a.deb");
        fs::write(&path, package).unwrap();
        let file = HostFile::new(&path, &path.metadata().unwrap());
        let mut plan = node_plan(file, script, secret);
        let stages = stages(&plan);
        let digests = &DigestCache::default();
        assert!(!stages.iter().any(Plan::holds_secrets));
        let sources = &Digests::measure(plan.host_files(), digests, report.cancellation()).unwrap();
        let prepared = Prepared {
            cache: PreparedCache::within(dir.path(), 0),
            base: &base(dir.path(), mark),
            size,
            digests,
            sources,
        };
        let keys = prepared
            .keys(&plan, &stages, EngineName::Auto, report)
            .unwrap();
        plan.entries.pop();
        assert!(
            prepared
                .keys(&plan, &stages, EngineName::Auto, report)
                .unwrap()
                .is_empty()
        );
        keys
    };
    let first = keys(0, "a", "x", 1 << 20, "one");
    let same = |other: Vec<Digest>| [other[0] == first[0], other[1] == first[1]];
    assert_eq!(same(keys(0, "a", "x", 1 << 20, "another")), [true, true]);
    assert_eq!(same(keys(0, "a", "y", 1 << 20, "one")), [true, false]);
    assert_eq!(same(keys(0, "b", "x", 1 << 20, "one")), [false, false]);
    assert_eq!(same(keys(1, "a", "x", 1 << 20, "one")), [false, false]);
    assert_eq!(same(keys(0, "a", "x", 2 << 20, "one")), [false, false]);
}
