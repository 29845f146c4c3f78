//! This module makes a disk that looks like an installed Windows, with no file from Windows in it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::readers::Volume;
use crate::support::Need::{self, All, Tool};
use crate::support::{Project, Run};

/// The offset of the Windows partition. A small NTFS partition comes before it, as a recovery partition would.
pub const START: u64 = 9 << 20;
const SIZE: u64 = 64 << 20;
pub const SYSTEM: &str = "WINDOWS/system32/config/system";
pub const BASE_PATH: &str = r"%SystemRoot%\system32;%SystemRoot%";

/// The files of a volume. Change them before [`Self::build`].
pub struct Base {
    pub project: Project,
}

impl Base {
    /// The tools that make, bake and read a Windows disk.
    pub const NEEDS: Need = All(&[
        Tool("mkntfs"),
        Tool("wimlib-imagex"),
        Tool("hivexregedit"),
        Tool("sfdisk"),
        Tool("qemu-img"),
        Tool("guestfish"),
        Tool("icat"),
        Tool("fsntfsinfo"),
        Tool("reglookup"),
    ]);

    /// Makes a generalised Windows Server 2025 with two control sets, of which `current` is in use. It
    /// has the services that a node needs.
    pub fn new(current: u32) -> Self {
        Self::with_services(
            current,
            &["cloudbase-init", "containerd", "docker", "vmcompute"],
        )
    }

    pub fn with_services(current: u32, services: &[&str]) -> Self {
        let base = Self {
            project: Project::empty(),
        };
        let path: String = format!("{BASE_PATH}\0")
            .bytes()
            .map(|byte| format!("{byte:02x},00,"))
            .collect();
        let mut system = vec![(
            "Select".to_owned(),
            format!("\"Current\"=dword:{current:08x}"),
        )];
        for set in ["ControlSet001", "ControlSet002"] {
            let values = format!(
                "\"Path\"=hex(2):{}\n\"PROCESSOR_ARCHITECTURE\"=\"AMD64\"",
                path.trim_end_matches(',')
            );
            system.push((
                format!(r"{set}\Control\Session Manager\Environment"),
                values,
            ));
            for name in services.iter().chain(&["Tcpip"]) {
                let values = "\"Start\"=dword:00000002".into();
                system.push((format!(r"{set}\services\{name}"), values));
            }
        }
        base.hive(SYSTEM, &system);
        base.software("IMAGE_STATE_GENERALIZE_RESEAL_TO_OOBE");
        base
    }

    pub fn software(&self, state: &str) {
        let keys = [
            (
                r"Microsoft\Windows NT\CurrentVersion".into(),
                "\"CurrentBuildNumber\"=\"26100\"".into(),
            ),
            (
                r"Microsoft\Windows\CurrentVersion\Setup\State".into(),
                format!("\"ImageState\"=\"{state}\""),
            ),
        ];
        self.hive("WINDOWS/system32/config/SOFTWARE", &keys);
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        self.project.write(&format!("tree/{path}"), content)
    }

    /// Sets one word of the SYSTEM hive's header.
    pub fn change_header(&self, offset: usize, word: u32, fix_checksum: bool) {
        let mut hive = fs::read(self.project.path("tree").join(SYSTEM)).unwrap();
        put(&mut hive, offset, &[word]);
        if fix_checksum {
            seal(&mut hive);
        }
        self.write(SYSTEM, hive);
    }

    fn hive(&self, path: &str, keys: &[(String, String)]) {
        let mut text = String::from("Windows Registry Editor Version 5.00\n\n");
        for (key, values) in keys {
            for (end, _) in key.match_indices('\\') {
                text += &format!("[\\{}]\n\n", &key[..end]);
            }
            text += &format!("[\\{key}]\n{values}\n\n");
        }
        let hive = self.write(path, empty_hive());
        let changes = self.project.write("keys.reg", text);
        Command::new("hivexregedit")
            .arg("--merge")
            .args([hive, changes])
            .succeeds();
    }

    /// Writes a raw GPT disk.
    pub fn build(&self, output: &Path) {
        let run = |line: &str| {
            Command::new("sh")
                .args(["-ec", line, "-"])
                .arg(output)
                .current_dir(self.project.root())
                .succeeds()
        };
        self.project.write("keep-all.ini", "[ExclusionList]\n");
        self.project.write(
            "table",
            format!(
                "label: gpt\nstart=2048,size=8MiB\nstart={},size={}\n",
                START / 512,
                SIZE / 512
            ),
        );
        run(&format!(
            r#"truncate -s 8M recovery; truncate -s {SIZE} volume; truncate -s {} "$1"
            mkntfs -FQq recovery; mkntfs -FQq volume
            wimlib-imagex capture tree tree.wim --config=keep-all.ini --compress=none
            wimlib-imagex apply tree.wim volume
            sfdisk --quiet "$1" <table
            dd if=recovery of="$1" bs=64K seek=16 conv=notrunc,sparse
            dd if=volume of="$1" bs=64K seek={} conv=notrunc,sparse"#,
            START + SIZE + (1 << 20),
            START >> 16
        ));
    }
}

fn put(bytes: &mut [u8], offset: usize, words: &[u32]) {
    let words: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    bytes[offset..][..words.len()].copy_from_slice(&words);
}

fn word(text: &[u8; 4]) -> u32 {
    u32::from_le_bytes(*text)
}

fn seal(hive: &mut [u8]) {
    let (chunks, _) = hive[..508].as_chunks();
    let sum = chunks.iter().fold(0, |sum, chunk| sum ^ word(chunk));
    put(hive, 508, &[sum]);
}

/// Returns a hive with a header and one bin, which holds a root key, its security cell and free space.
fn empty_hive() -> Vec<u8> {
    const NONE: u32 = u32::MAX;
    const BIN: usize = 4096;
    // These are the offsets of the cells in the bin.
    let root = 0x20;
    let security = 0x78;
    let free = 0xa8;
    let used = |size: u32| size.wrapping_neg();
    let mut hive = vec![0; 2 * BIN];
    put(
        &mut hive,
        0,
        &[word(b"regf"), 1, 1, 0, 0, 1, 5, 0, 1, root, 4096, 1],
    );
    seal(&mut hive);
    let bin = &mut hive[BIN..];
    put(bin, 0, &[word(b"hbin"), 0, 4096]);
    let key = [
        used(security - root),
        word(b"nk\x2c\0"),
        0,
        0,
        0,
        NONE,
        0,
        0,
        NONE,
        NONE,
        0,
        NONE,
        security,
        NONE,
        0,
        0,
        0,
        0,
        0,
        4,
        word(b"ROOT"),
    ];
    put(bin, root as usize, &key);
    put(
        bin,
        security as usize,
        &[
            used(free - security),
            word(b"sk\0\0"),
            security,
            security,
            1,
            20,
            0x8004_0001,
        ],
    );
    put(bin, free as usize, &[4096 - free]);
    hive
}

pub fn overwrite(disk: &Path, offset: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(disk).unwrap();
    file.write_all_at(bytes, START + offset).unwrap();
}

/// Gives the volume the boot sector of one that BitLocker has encrypted.
pub fn encrypt(disk: &Path) {
    const METADATA: u32 = 1 << 20;
    let mut sector = vec![0; 512];
    sector[..11].copy_from_slice(b"\xeb\x58\x90-FVE-FS-");
    put(&mut sector, 176, &[METADATA]);
    overwrite(disk, 0, &sector);
    overwrite(disk, METADATA.into(), b"-FVE-FS-\0\0\x02\0");
}

/// Gives NTFS's journal a restart page that says that Windows still has it open.
pub fn cut_power(disk: &Path) {
    let (offset, size) = Volume::of(disk.to_owned()).extent("/$LogFile");
    let sequence_bits = 67 - (size.ilog2() + 1);
    let mut page = vec![0; 4096];
    put(
        &mut page,
        0,
        &[
            word(b"RSTR"),
            9 << 16 | 30,
            0,
            0,
            4096,
            4096,
            1 << 16 | 48,
            1 << 16 | 1,
        ],
    );
    put(
        &mut page,
        48,
        &[
            1,
            0,
            0xffff << 16 | 1,
            0,
            sequence_bits,
            64 << 16 | 224,
            size,
            0,
            0,
            64 << 16 | 48,
        ],
    );
    put(&mut page, 48 + 64 + 16, &[u32::MAX]);
    for sector in page.chunks_mut(512) {
        sector[510] = 1;
    }
    overwrite(disk, offset, &page);
}
