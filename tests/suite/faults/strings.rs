//! Any text that a user gives comes back unchanged from each format's real reader, or is refused.
//!
//! `windows::` does the same for PowerShell and the Windows command line.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use super::{RENDER, nodebake, sh, unpack_base};
use crate::boot::container::Container;
use crate::boot::site::TestNetwork;
use crate::support::{Project, Run, lab, offline};

/// Some reader takes each of these texts for syntax, for another type, or for nothing.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    " ", "  ", "\"", "\"\"\"", "'", "'''", "\\", "\\\\", "\\n", "\\x41", "\\u0041", "`", "`id`", "$", "$$", "$x",
    "${x}", "$(x)", "%", "%%", "%n", "#", " #", ";", "&", "*", "!", "!!", "|", ">", "<", "<<", "=", "?", "? ", "-",
    "- ", "---", "...", ":", ": ", ",", "[", "]", "{", "}", "{{", "{%", "@", "~", ".", "_", "+", "/", "(", ")",
    "y", "Y", "n", "N", "yes", "No", "on", "OFF", "true", "null", "Null", "0", "1", "7", "08", "0x", "0xF", "0o7",
    "0b1", "0B1", "0X1", "0O7", "1_0", "1e3", "e", "1.", ".5", "1:30", ".inf", ".NaN", "inf", "nan", "2001-01-01",
    "2001-1-1 1:1:1", "a", "é", "漢", "🦀", "\u{a0}", "\u{200b}", "\u{202e}", "\u{3000}", "\u{feff}", "\u{fffd}",
];
/// These characters cannot be part of one line of text.
#[rustfmt::skip]
const BREAKS: &[&str] = &[
    "\n", "\n\n", "\n ", "\r", "\r\n", "\t", "\0", "\u{7}", "\u{1b}", "\u{7f}", "\u{85}", "\u{9f}", "\u{2028}",
    "\u{2029}", "\u{fdd0}", "\u{fffe}", "\u{ffff}", "\u{1fffe}",
];

/// Returns each piece alone, the empty text, a long text, and `count` seeded mixtures.
fn texts(pieces: &[&str], count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    let mut mixture = |length| {
        (0..length)
            .map(|_| *random.choice(pieces).unwrap())
            .collect()
    };
    let mut texts: Vec<String> = (0..count).map(|index| mixture(2 + index % 5)).collect();
    texts.push(mixture(100));
    texts.extend(pieces.iter().chain([&""]).map(ToString::to_string));
    texts
}

/// Returns a table that has each text as a key and as a value.
fn table() -> BTreeMap<String, String> {
    let texts = texts(&[PIECES, BREAKS].concat(), 2000);
    texts.into_iter().map(|text| (text.clone(), text)).collect()
}

/// The spec is JSON in ASCII, as Python writes it, so that no character depends on how it is read.
fn project(bootstrap: &str, node: Value) -> Project {
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": "v1.34.3", "bootstrap": bootstrap},
        "cluster": {"endpoint": "10.77.0.11:6443"},
        "nodes": {"n": node},
    });
    let escape = |unit| match char::from_u32(u32::from(unit)) {
        Some(plain @ ' '..='~') => plain.to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    Project::new(
        &spec
            .to_string()
            .encode_utf16()
            .map(escape)
            .collect::<String>(),
    )
}

fn rendered(bootstrap: &str, node: Value, output: &str) -> Project {
    let project = project(bootstrap, node);
    nodebake(&project, &format!("{RENDER} -o {output}")).succeeds();
    project
}

#[track_caller]
fn assert_same(read: &Value, written: &BTreeMap<String, String>) {
    let changed = written.iter().filter(|(key, value)| read[key] != **value);
    let changed: Vec<_> = changed.map(|(key, _)| (key, &read[key])).collect();
    assert!(changed.is_empty(), "{} changed: {changed:?}", changed.len());
    assert_eq!(read.as_object().unwrap().len(), written.len());
}

#[test(needs = [Lab("kubernetes/1.34"), Lab("kubernetes/1.22")])]
fn yaml_is_read_back_by_kubernetes() {
    let table = table();
    let list = texts(&[PIECES, BREAKS].concat(), 500);
    let node =
        json!({"address": "10.77.0.21", "kubelet": {"config": {"table": table, "list": list}}});
    let project = rendered("static", node, "out");
    for minor in ["1.22", "1.34"] {
        let json = offline(lab::binaries(minor).join("kubectl"))
            .args([
                "patch",
                "--local",
                "--type=merge",
                "--patch={}",
                "--output=json",
                "--filename",
            ])
            .arg(project.path("out/etc/kubernetes/kubelet-config.yaml"))
            .succeeds();
        let read: Value = serde_json::from_str(&json).unwrap();
        assert_same(&read["table"], &table);
        assert_eq!(read["list"], json!(list));
    }
}

#[test(needs = [Lab("base")])]
fn toml_is_read_back_by_containerd() {
    let is_plain = |key: &str| {
        !key.is_empty() && !key.contains(|c: char| "\"\\".contains(c) || c.is_control())
    };
    for key in ["", "a\"b", "a\\b", "a\nb"] {
        let node = json!({"containerd": {"config": {"timeouts": {key: "1s"}}}});
        assert!(
            project("static", node)
                .refused(&["plan"])
                .contains("the key"),
            "{key:?}"
        );
    }
    let entries = table().into_iter().enumerate();
    let table: BTreeMap<_, _> = entries
        .map(|(index, (key, text))| {
            (
                if is_plain(&key) {
                    key
                } else {
                    format!("key{index}")
                },
                text,
            )
        })
        .collect();
    let node = json!({"address": "10.77.0.21", "containerd": {"config": {"timeouts": table}}});
    let project = rendered("static", node, "out");
    let mut tar = Command::new("tar");
    tar.arg("-xf")
        .arg(lab::base("tar"))
        .args(["--no-same-owner", "./usr/bin/containerd"]);
    tar.current_dir(project.root()).succeeds();
    let dump = offline(project.path("usr/bin/containerd"))
        .args([
            "--config",
            "out/etc/containerd/config.toml",
            "config",
            "dump",
        ])
        .current_dir(project.root())
        .succeeds();
    // containerd prints this one character raw, which TOML does not allow.
    let dump = dump.replace('\u{7f}', "\\u007F");
    let mut read: Value = toml::from_str(&dump)
        .map_err(|error| error.to_string())
        .unwrap();
    let timeouts = read["timeouts"].as_object_mut().unwrap();
    timeouts.retain(|key, _| !key.starts_with("io.containerd."));
    assert_same(&read["timeouts"], &table);
}

#[test]
fn a_flag_that_is_not_one_line_is_refused() {
    for text in BREAKS {
        let node = json!({"kubelet": {"extraArgs": {"provider-id": format!("a{text}b")}}});
        let message = project("static", node).refused(&["plan"]);
        assert!(message.contains("one line of text"), "{text:?}: {message}");
    }
}

const KUBELET: &str =
    "#!/bin/sh\nprintf '%s\\0' \"$@\" >/new\nmv /new /arguments\nexec sleep infinity\n";

#[test(needs = [Root, Lab("base"), Tool("systemd-nspawn")])]
fn flags_reach_the_kubelet_through_systemd_and_through_sh() {
    let texts = texts(PIECES, 600);
    let host = Project::empty();
    host.write("root/usr/local/bin/kubelet", KUBELET);
    unpack_base(&host);
    sh(&host, "chmod +x root/usr/local/bin/kubelet");
    let site = TestNetwork::create();
    let node = Container::boot(&site, "strings", host.path("root"), None);
    let by_systemd = "until systemctl daemon-reload; do sleep 0.2; done; systemctl --job-mode=ignore-dependencies restart kubelet";
    let by_sh = "systemctl stop kubelet; rm -f /arguments; SYSTEMCTL_SKIP_REDIRECT=1 /etc/init.d/kubelet start";
    for (bootstrap, init, start) in [
        ("static", "systemd", by_systemd),
        ("kubeadm", "systemd", by_systemd),
        ("static", "sysvinit", by_sh),
    ] {
        let spec = json!({"address": "10.77.0.21", "initSystem": init, "kubelet": {"extraArgs": {"provider-id": texts}}});
        let project = rendered(bootstrap, spec, "overlay.tar");
        std::fs::copy(project.path("overlay.tar"), host.path("root/overlay.tar")).unwrap();
        let outcome = node.shell(&format!(
            "set -e; rm -f /arguments; tar -C / --keep-directory-symlink -xf /overlay.tar; {start}
            timeout 120 sh -c 'until [ -e /arguments ]; do sleep 0.1; done'"
        ));
        assert_eq!(outcome.code, Some(0), "{bootstrap}, {init}: {outcome}");
        let arguments = host.read("root/arguments");
        let read: Vec<_> = arguments
            .split('\0')
            .filter_map(|argument| argument.strip_prefix("--provider-id="))
            .collect();
        let changed: Vec<_> = texts
            .iter()
            .zip(&read)
            .filter(|(written, read)| written != *read)
            .collect();
        assert!(changed.is_empty(), "{bootstrap}, {init}: {changed:?}");
        assert_eq!(read.len(), texts.len(), "{bootstrap}, {init}");
    }
}
