//! Writes random Plans, and checks the results with e2fsck and by comparing their trees.

mod bases;
mod plans;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nodebake_core::digest::Digest;
use nodebake_core::plan::OnChange;
use nodebake_core::plan::{Access, Action, Content, ImagePath, Plan};
use nodebake_core::platform::{EngineName, Os};
use nodebake_core::publish::Drafts;
use nodebake_core::report::Recorder;
use nodebake_core::rootfs::{Kind, ReadFs, Visited, Walk};

use super::files::ExtFiles;
use super::layout::Layout;
use super::writer::DEFAULT_ACL;
use crate::device::RawFile;
use crate::engine::Part;
use crate::export::{ExportOptions, Exporter, Machine};
use crate::window::Window;
use crate::working::WorkingDisk;
use crate::{Base, OpenRequest};
use bases::SHAPES;

const SEEDS: u64 = 6;

/// The standard runner cannot report a test as skipped, so a missing tool fails the test.
#[track_caller]
fn require_tools(names: &[&str]) {
    for name in names {
        let is_found = bases::command(name).arg("-V").output().is_ok();
        assert!(is_found, "{name} is not on PATH; run tests/lab/setup.sh");
    }
}

fn bake(engine: EngineName, base: &Path, plans: &[Plan]) -> Vec<PathBuf> {
    let name = |seed| base.with_extension(format!("{engine:?}.{seed}.raw"));
    let outputs: Vec<_> = (0..plans.len()).map(name).collect();
    let report = &Recorder::default();
    let options = ExportOptions::default();
    let base = Base::examine(base, false, report).unwrap();
    let drafts = Drafts::beside(&base.path, false).unwrap();
    let each: Vec<_> = outputs.iter().map(|output| vec![output.clone()]).collect();
    let exporter = Exporter::new(&base, &each, &options, &drafts, false);
    let request = OpenRequest {
        engine,
        size: base.size,
        work_dir: drafts.work_dir(),
        needs_layers: false,
        lists_packages: false,
        appliance: Default::default(),
    };
    let opened = crate::open(&base, &request, report).unwrap();
    let names = vec![
        crate::Owner {
            node: "",
            cluster: None
        };
        plans.len()
    ];
    let disks = opened.copy.write(None, plans, &names, None).unwrap();
    let machines: Vec<_> = plans.iter().map(|_| Machine::of(&opened.facts)).collect();
    let exported = exporter.export(disks, &machines, report).unwrap();
    drafts.publish(&exported.drafts(), &[], report).unwrap();
    outputs
}

fn image(path: &Path) -> Window {
    let file = File::open(path).unwrap();
    let size = file.metadata().unwrap().len();
    Window::whole(Arc::new(RawFile { file, size }))
}

/// Describes each path of the disk, apart from its times.
fn describe(disk: &Path) -> BTreeMap<PathBuf, String> {
    let layout = Layout::find(&image(disk), "the disk").unwrap();
    let tree = ExtFiles::to_read(&layout).unwrap();
    let mut found = BTreeMap::new();
    for visited in Walk::below(&tree, "/").unwrap() {
        let Visited { real: path, stat } = visited.unwrap();
        let body = match stat.kind {
            Kind::Directory if path.ends_with("lost+found") => continue,

            Kind::File => {
                let mut bytes = Vec::new();
                tree.copy_out(&path, &mut bytes).unwrap();
                format!("{} bytes, {}", bytes.len(), Digest::of(&bytes))
            }
            Kind::Link => tree.read_link(&path).unwrap().display().to_string(),
            Kind::Directory | Kind::Other => String::new(),
        };
        let acl = tree.acl(&path).unwrap().map(|acl| acl.to_string());
        let [default, note] =
            [DEFAULT_ACL, "user.note"].map(|name| tree.attribute(&path, name).unwrap());
        // The owner of a filesystem's top is mke2fs's choice.
        if path != Path::new("/var") {
            let text = format!(
                "{:?} {}:{} {:o} {body} acl {acl:?} default {default:?} note {note:?}",
                stat.kind, stat.uid, stat.gid, stat.mode
            );
            found.insert(path, text);
        }
    }
    found
}

/// Bakes the Plans into the first shape with `reference`, and then directly into each of `shapes`.
fn compare(reference: EngineName, shapes: &[bases::Shape]) {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("root");
    bases::make_root(&root);
    let plans: Vec<_> = (0..SEEDS).map(|seed| plans::random(seed, &root)).collect();

    // As a fleet, all the Plans take one launch.
    let base = SHAPES[0].make(&root);
    let reference_disks = bake(reference, &base, &plans);
    let expected: Vec<_> = reference_disks.iter().map(|disk| describe(disk)).collect();
    reference_disks
        .iter()
        .for_each(|disk| SHAPES[0].e2fsck("-fn", disk));
    check_variety(&describe(&base), &expected);

    for shape in shapes {
        let outputs = bake(EngineName::Direct, &shape.make(&root), &plans);
        for (seed, (output, expected)) in outputs.iter().zip(&expected).enumerate() {
            shape.e2fsck("-fn", output);
            let name = shape.name;
            let found = describe(output);
            for path in found.keys().chain(expected.keys()) {
                assert_eq!(
                    found.get(path),
                    expected.get(path),
                    "{name}, seed {seed}, {path:?}"
                );
            }
        }
    }
}

#[test]
fn random_plans_give_the_same_tree_on_every_shape_of_disk() {
    require_tools(&["mke2fs", "sfdisk"]);
    compare(EngineName::Direct, &SHAPES[1..]);
}

#[test]
fn random_plans_give_the_same_tree_through_both_engines() {
    require_tools(&["mke2fs", "sfdisk", "guestfish"]);
    compare(EngineName::Guestfs, &SHAPES[..1]);
}

/// Two trees would also be the same if the Plans did nothing, or the reader saw nothing.
fn check_variety(base: &BTreeMap<PathBuf, String>, trees: &[BTreeMap<PathBuf, String>]) {
    let new = trees
        .iter()
        .flatten()
        .filter(|(path, _)| !base.contains_key(*path));
    let signs = [
        "3000000:",
        " 4755 ",
        "1100000 bytes",
        "acl Some",
        "default Some",
        "ttt",
    ];
    for sign in signs {
        assert!(
            new.clone().any(|(_, text)| text.contains(sign)),
            "no {sign}"
        );
    }
    for path in ["/home/builder", "/srv/c/twin", "/var/lib/c/a"].map(Path::new) {
        assert!(base.contains_key(path));
        assert!(
            trees.iter().any(|tree| !tree.contains_key(path)),
            "{path:?} always stays"
        );
    }
}

#[test]
fn unsupported_work_fails_with_an_error_that_selects_guestfs() {
    require_tools(&["mke2fs", "sfdisk"]);
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("root");
    bases::make_root(&root);
    // This makes /boot the mount point of the partition that holds no ext filesystem.
    std::fs::write(root.join("etc/fstab"), "/dev/sda1 /boot vfat defaults\n").unwrap();
    std::fs::create_dir(root.join("boot")).unwrap();
    let base = SHAPES[0].make(&root);
    let report = &Recorder::default();
    let can_apply = |action| {
        let disk = Arc::new(WorkingDisk::new(
            Base::examine(&base, false, report)
                .unwrap()
                .device(&Default::default())
                .unwrap(),
        ));
        disk.begin_layer(dir.path()).unwrap();
        let part = Part {
            plan: &Plan::new(Os::Linux),
            actions: &[&action],
            trim: false,
        };
        let written = super::open(disk.window(), "", report)
            .unwrap()
            .write(&part, report);
        written
            .map_err(|error| assert!(super::needs_guestfs(&error), "{error:#}"))
            .is_ok()
    };
    let directory = |path| Action::Directory {
        path: ImagePath::new(path).unwrap(),
        access: Access::root(0o755),
    };
    assert!(can_apply(directory("/etc/new")));
    assert!(!can_apply(directory("/boot/new")));
    assert!(!can_apply(Action::Packages(Vec::new())));
    assert!(!can_apply(Action::Run {
        name: "script".to_owned(),
        script: nodebake_core::plan::Script::plain(Content::Bytes(Vec::new())).into(),
    }));
}

#[test]
fn a_directory_that_outgrows_its_block_gets_a_sound_hash_tree() {
    require_tools(&["mke2fs", "sfdisk"]);
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("root");
    bases::make_root(&root);
    let mut plan = Plan::new(Os::Linux);
    // Long names fill several leaves, and with small blocks a second level too.
    let paths: Vec<_> = (0..700)
        .map(|number| format!("/etc/{number:0240}"))
        .collect();
    for path in &paths {
        let action = Action::Link {
            path: ImagePath::new(path).unwrap(),
            target: "x".into(),
        };
        plan.entries.push(nodebake_core::plan::Entry {
            on_change: OnChange::NOTHING,
            step: "",
            action,
        });
    }
    for shape in &SHAPES {
        let base = shape.make(&root);
        let disk = bake(EngineName::Direct, &base, std::slice::from_ref(&plan)).remove(0);
        shape.e2fsck("-fn", &disk);
        let before = describe(&base);
        let mut after = describe(&disk);
        assert!(
            paths
                .iter()
                .all(|path| after.remove(Path::new(path)).is_some())
        );
        assert_eq!(before, after, "{}", shape.name);
    }
}
