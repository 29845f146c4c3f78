//! Seeded random Plans, with few enough names to run into the base and into themselves.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use nodebake_core::plan::OnChange;
use nodebake_core::plan::{
    Access, Account, Action, Content, Edit, Entry, FileKind, HostFile, ImagePath, Plan,
};
use nodebake_core::platform::Os;
use nodebake_core::rootfs::{self, Directory};

use super::bases::long_name;

const TOPS: [&str; 7] = [
    "/lib",
    "/srv",
    "/data",
    "/var/log",
    "/opt",
    "/var/spool",
    "/new",
];
const NAMES: [&str; 10] = [
    "a", "b", "c", "c", "d", "twin", "long", "pipe", "é 'x'", "-$*",
];
const SIZES: [usize; 8] = [0, 1, 1023, 1024, 4096, 4097, 70_000, 1_100_000];
const IDS: [u32; 5] = [0, 0, 1000, 65_534, 3_000_000];
const MODES: [u32; 8] = [0o644, 0o600, 0o755, 0o750, 0, 0o4755, 0o2770, 0o1777];

/// Makes a Plan that can be applied to `root`. Its host files are made beside `root`.
pub fn random(seed: u64, root: &Path) -> Plan {
    let mut random = Random(Rng::with_seed(seed));
    let mut plan = Plan::new(Os::Linux);
    let entry = |action| Entry {
        on_change: OnChange::NOTHING,
        step: "random",
        action,
    };
    // Chance seldom removes a whole home, one of two hard links, or a file with an attribute block.
    if seed % 2 == 1 {
        let remove = |dir, name: &str| Action::Remove {
            dir: ImagePath::new(dir).unwrap(),
            names: vec![name.to_owned()],
        };
        let user = Action::RemoveAccount("builder".to_owned());
        let removals = [
            user,
            remove("/home", "*"),
            remove("/srv/c", "twin"),
            remove("/data/c", "a"),
        ];
        plan.entries.extend(removals.map(entry));
    }
    for number in 0..50 {
        let host = root.with_file_name(format!("host-{seed}-{number}"));
        plan.entries.push(entry(random.action(&host)));
        let actions: Vec<_> = plan.actions().collect();
        let changes = || rootfs::changes(&Directory::new(root), &plan, &actions);
        if plan.check_claims().is_err() || changes().is_err() {
            plan.entries.pop();
        }
    }
    // These files are enough to split the blocks of an indexed directory, or to add blocks to a
    // plain one.
    let crowded = ["/opt", "/var/spool", "/etc"][seed as usize % 3];
    plan.entries.extend((100..160).map(|number| {
        entry(Action::File {
            path: ImagePath::new(format!("{crowded}/{}", long_name(number))).unwrap(),
            access: Access::root(0o644),
            content: Content::Bytes(Vec::new()),
            kind: FileKind::Configuration,
        })
    }));
    plan
}

struct Random(Rng);

impl Random {
    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.0.usize(..from.len())]
    }

    fn path(&mut self, least_depth: usize) -> ImagePath {
        let mut path = self.pick(&TOPS).to_owned();
        for _ in 0..self.0.usize(least_depth..=least_depth + 1) {
            path = format!("{path}/{}", self.pick(&NAMES));
        }
        ImagePath::new(path).unwrap()
    }

    fn access(&mut self) -> Access {
        // Many readers need a block, as they do not fit in the inode.
        let readers = self.pick(&[0, 0, 1, 30]);
        Access {
            uid: self.pick(&IDS),
            gid: self.pick(&IDS),
            mode: self.pick(&MODES),
            readers: (0..readers)
                .map(|_| self.0.u32(1..100_000).to_string())
                .collect(),
        }
    }

    fn content(&mut self, host: &Path) -> Content {
        let mut bytes = vec![0; self.pick(&SIZES)];
        // Zeros are written as holes, which must hide what the blocks held before.
        let zeros = self.pick(&[0, 0, bytes.len() / 2, bytes.len()]);
        self.0.fill(&mut bytes[zeros..]);
        if bytes.len() < 5000 && self.0.bool() {
            return Content::Bytes(bytes);
        }
        fs::write(host, &bytes).unwrap();
        Content::Host(HostFile::new(host, &host.metadata().unwrap()))
    }

    fn action(&mut self, host: &Path) -> Action {
        match self.0.u8(..20) {
            0..8 => Action::File {
                path: self.path(1),
                access: self.access(),
                content: self.content(host),
                kind: FileKind::Configuration,
            },
            8..11 => Action::Directory {
                path: self.path(0),
                access: self.access(),
            },
            // Targets of 60 bytes and more need a block.
            11..13 => Action::Link {
                path: self.path(1),
                target: "t".repeat(self.pick(&[1, 59, 60, 200])),
            },
            13..15 => Action::Remove {
                dir: self.path(0),
                names: vec![self.pick(&["c", "b", "*/twin", "1*", "*"]).to_owned()],
            },
            15 => Action::Clear {
                dir: self.path(0),
                remove: vec![self.pick(&["a", "2*"]).to_owned()],
            },
            16..19 => Action::Edit {
                path: self.path(1),
                edit: match self.0.usize(..3) {
                    0 => Edit::Truncate,
                    lines => Edit::Block(vec!["a line".to_owned(); lines * lines * 300]),
                },
            },
            _ => Action::Account(Account {
                name: "kube".to_owned(),
                uid: 900,
                gid: 900,
                home: "/".to_owned(),
                shell: "/bin/false".to_owned(),
            }),
        }
    }
}
