//! This module reads a baked disk with The Sleuth Kit, libfsntfs and reglookup, which share no code with the writer.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use super::disk::{START, SYSTEM};
use crate::support::{Project, Run};

/// The Windows volume of a raw disk. Paths are found in any letter case.
pub struct Volume {
    pub disk: PathBuf,
    numbers: OnceCell<Vec<(String, String)>>,
}

/// The word after `label` in a tool's report.
fn field<'a>(report: &'a str, label: &str) -> Option<&'a str> {
    let (_, rest) = report.split_once(label)?;
    rest.trim_start_matches([' ', '\t', ':'])
        .split_whitespace()
        .next()
}

impl Volume {
    pub fn of(disk: PathBuf) -> Self {
        Self {
            disk,
            numbers: OnceCell::new(),
        }
    }

    fn sleuth(&self, tool: &str, options: &[&str]) -> Command {
        let mut command = Command::new(tool);
        command
            .args(["-o", &(START / 512).to_string()])
            .args(options)
            .arg(&self.disk);
        command
    }

    /// Each path as it is spelled, with its number in the file table.
    fn numbers(&self) -> &[(String, String)] {
        self.numbers.get_or_init(|| {
            let listing = self.sleuth("fls", &["-rpu"]).succeeds();
            let lines = listing.lines().filter_map(|line| line.split_once(":\t"));
            let entry = |(head, path): (&str, &str)| (format!("/{path}"), head[4..].to_owned());
            lines.map(entry).collect()
        })
    }

    fn number(&self, path: &str) -> String {
        let found = self
            .numbers()
            .iter()
            .find(|(listed, _)| listed.eq_ignore_ascii_case(path));
        let (_, number) = found.unwrap_or_else(|| panic!("no {path} in {}", self.disk.display()));
        number.clone()
    }

    fn entry(&self, path: &str) -> String {
        self.number(path).split('-').next().unwrap().to_owned()
    }

    /// Returns every path, except NTFS's own metadata files.
    pub fn paths(&self) -> Vec<String> {
        let paths = self.numbers().iter().map(|(path, _)| path.clone());
        paths.filter(|path| !path.starts_with("/$")).collect()
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
        let output = self
            .sleuth("icat", &[])
            .arg(self.number(path))
            .output()
            .unwrap();
        assert!(output.status.success(), "{path}: {output:?}");
        output.stdout
    }

    pub fn text(&self, path: &str) -> String {
        String::from_utf8(self.read(path)).unwrap()
    }

    pub fn size(&self) -> u64 {
        let report = self.sleuth("fsstat", &[]).succeeds();
        field(&report, "Total Sector Range: 0 -")
            .unwrap()
            .parse::<u64>()
            .unwrap()
            * 512
    }

    /// Where in the volume a file starts, and its size.
    pub fn extent(&self, path: &str) -> (u64, u32) {
        let report = self
            .sleuth("istat", &["-r"])
            .arg(self.entry(path))
            .succeeds();
        let cluster: u64 = field(&report, "Starting address")
            .unwrap()
            .trim_end_matches(',')
            .parse()
            .unwrap();
        (
            cluster * 4096,
            field(&report, "init_size").unwrap().parse().unwrap(),
        )
    }

    /// What libfsntfs says of a path.
    pub fn details(&self, path: &str) -> String {
        let mut command = Command::new("fsntfsinfo");
        command.args(["-o", &START.to_string(), "-E", &self.entry(path)]);
        command.arg(&self.disk).succeeds()
    }

    /// Returns a path's security descriptor in SDDL, from the volume's table of descriptors.
    pub fn descriptor(&self, path: &str) -> String {
        let report = self.sleuth("istat", &[]).arg(self.entry(path)).succeeds();
        let id: u32 = field(&report, "Security ID").unwrap().parse().unwrap();
        let table = self.read("/$Secure:$SDS");
        let mut rest = &table[..];
        while number(rest, 16) > 0 {
            if number(rest, 4) == id {
                return sddl(&rest[20..]);
            }
            rest = &rest[(number(rest, 16) as usize).next_multiple_of(16)..];
        }
        String::from("none in the table")
    }

    /// Every value of the SYSTEM hive, as `key/name` in lower case, and `TYPE data`.
    pub fn registry(&self) -> BTreeMap<String, String> {
        self.hive(SYSTEM)
    }

    pub fn hive(&self, path: &str) -> BTreeMap<String, String> {
        let scratch = Project::empty();
        let hive = scratch.write("hive", self.read(&format!("/{path}")));
        let outcome = Command::new("reglookup").arg("-H").arg(hive).outcome();
        assert!(
            outcome.code == Some(0) && outcome.stderr.is_empty(),
            "{outcome}"
        );
        let value = |line: &str| match line.split(',').collect::<Vec<_>>()[..] {
            [_, "KEY", ..] => None,
            [path, kind, data, ..] => {
                Some((path.to_lowercase(), format!("{kind} {}", unescape(data))))
            }
            _ => panic!("{line}"),
        };
        outcome.stdout.lines().filter_map(value).collect()
    }
}

/// reglookup writes some bytes as `%XX`.
fn unescape(data: &str) -> String {
    let mut parts = data.split('%');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| {
        format!(
            "{text}{}{}",
            char::from(u8::from_str_radix(&part[..2], 16).unwrap()),
            &part[2..]
        )
    })
}

fn number(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(*bytes[offset..].first_chunk().unwrap())
}

fn sddl(descriptor: &[u8]) -> String {
    let who = |sid: &[u8]| {
        let parts = (0..sid[1] as usize).map(|index| format!("-{}", number(sid, 8 + 4 * index)));
        match &*format!("S-1-{}{}", sid[7], parts.collect::<String>()) {
            "S-1-5-18" => "SY".into(),
            "S-1-5-32-544" => "BA".into(),
            "S-1-5-32-545" => "BU".into(),
            other => other.to_owned(),
        }
    };
    let part = |offset| &descriptor[number(descriptor, offset) as usize..];
    let control = match number(descriptor, 0) {
        0x9404_0001 => "PAI",
        _ => "?",
    };
    let mut text = format!("O:{}G:{}D:{control}", who(part(4)), who(part(8)));
    let mut entry = &part(16)[8..];
    for _ in 0..part(16)[4] {
        let kind = match entry[..2] {
            [0, 0] => "A;",
            [0, 3] => "A;OICI",
            _ => "?",
        };
        let mask = format!("{:#x}", number(entry, 4)).replace("0x1f01ff", "FA");
        text += &format!("({kind};{mask};;;{})", who(&entry[8..]));
        entry = &entry[entry[2] as usize..];
    }
    text
}
