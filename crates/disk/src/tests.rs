use nodebake_core::plan::{Access, Action, Content, Edit, Plan};
use nodebake_core::report::Recorder;
use nodebake_core::rootfs::apply;
use nodebake_core::rootfs::fixture::*;
use nodebake_core::rootfs::fstab::{self, Source};

use super::sharing::{common, rest};
use super::size::Size;

#[test]
fn sizes_are_read_as_people_write_them() {
    for text in ["20G", "20g", "20GiB", "20 GB", "20Gi", "20480M", " 20.0G\n"] {
        assert_eq!(text.parse(), Ok(Size(20 << 30)), "{text}");
    }
    for text in [
        "", "20", "G", "+5G", "-5G", "0G", "20,5G", "20K", "infG", "17T", "1e30G",
    ] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}

#[test]
fn fstab_names_volumes_in_many_ways() {
    let tag = |tag: &str, value: &str| Source::Tag(tag.into(), value.into());
    for (spec, source) in [
        ("UUID=\"ab-12\"", tag("UUID", "ab-12")),
        (r"LABEL=my\040data", tag("LABEL", "my data")),
        ("/dev/disk/by-partuuid/ab", tag("PARTUUID", "ab")),
        ("/dev/disk/by-id/dm-uuid-LVM-x", tag("DM_UUID", "LVM-x")),
        ("/dev/os-vg/var", Source::Mapped("os--vg-var".into())),
        ("/dev/mapper/vg-var", Source::Mapped("vg-var".into())),
        ("/dev/vda15", Source::Partition(15)),
        ("/dev/nvme0n1p2", Source::Partition(2)),
        ("/dev/sdb1", Source::Elsewhere),
        ("server:/export", Source::Elsewhere),
    ] {
        assert_eq!(
            fstab::mounts(&format!("{spec}\t/x ext4\r\n"))[0].source,
            source
        );
    }
    let text = "a /var/log xfs\n#a /no xfs\na / xfs\na none swap sw\na /cd udf ro,noauto\n/var/d /d none bind\na /var xfs\n";
    let targets: Vec<_> = fstab::mounts(text)
        .iter()
        .map(|line| line.target.display().to_string())
        .collect();
    assert_eq!(targets, ["/var", "/var/log", "/d"]);
}

fn random_plan(random: &mut fastrand::Rng, node: usize) -> Plan {
    let own = format!("node {node}");
    let choices = [
        file("/etc/same", "same"),
        file("/etc/own", &own),
        file("/net/base", &own),
        directory("/ssl", 0o700),
        file("/ssl/ca", "ca"),
        file_with("/ssl/token", "token", Access::root(0o600)),
        link("/lib/unit", "same"),
        Action::Remove {
            dir: path("/net"),
            names: strings(&["*"]),
        },
        Action::Edit {
            path: path("/etc/hosts"),
            edit: Edit::Block(vec![own.clone()]),
        },
        kube(),
    ];
    plan(choices.into_iter().filter(|_| random.u8(..5) > 0))
}

#[test]
fn an_image_written_in_layers_equals_one_written_alone() {
    let written = |parts: &[(&Plan, Vec<&Action>)]| {
        let (_dir, mut root) = tree(&["lib -> usr/lib", "net/base = base", "etc/hosts = base"]);
        for (plan, actions) in parts {
            apply(&mut root, plan, actions, &Recorder::default()).unwrap();
        }
        listing(&root)
    };
    let mut shared = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [a, b, c] = [0, 1, 2].map(|node| random_plan(&mut random, node));
        let all = common(&[&a, &b, &c]).unwrap();
        let group = common(&[&a, &b]).unwrap();
        assert!(!all.holds_secrets() && !group.holds_secrets());
        shared += all.entries.len();
        for node in [&a, &b] {
            let layers = [
                (&all, all.actions().collect()),
                (&group, rest(&group, &all)),
                (node, rest(node, &group)),
            ];
            assert_eq!(
                written(&layers),
                written(&[(node, node.actions().collect())]),
                "seed {seed}"
            );
        }
    }
    assert!(shared > 60);
}

#[test]
fn scripts_and_the_cleaning_after_them_stay_with_each_node() {
    let script = Action::Run {
        name: "s".into(),
        script: nodebake_core::plan::Script::plain(Content::Bytes("true".into())).into(),
    };
    let first = [kube(), Action::Packages(Vec::new()), file("/a", "")];
    let node = plan(first.iter().cloned().chain([
        script.clone(),
        script,
        Action::RemoveAccount("b".into()),
    ]));
    let shared = common(&[&node, &node]).unwrap();
    assert_eq!(shared, plan(first));
    assert_eq!(rest(&node, &shared).len(), 3);
}
