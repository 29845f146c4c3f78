//! This module lists the flags, gates and fields that a real component says it takes.

use std::collections::BTreeMap;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};

use super::judge;
use super::launch::Launch;
use crate::support::{Run, lab, offline, repository};

/// The name of each component, with its key in a node's settings.
pub const COMPONENTS: [(&str, &str); 5] = [
    ("kubelet", "kubelet"),
    ("kube-proxy", "kubeProxy"),
    ("kube-apiserver", "apiServer"),
    ("kube-scheduler", "scheduler"),
    ("kube-controller-manager", "controllerManager"),
];

#[derive(Clone)]
pub struct Flag {
    /// The flag's type as `--help` names it, which is empty for a switch.
    pub kind: String,
    pub default: String,
}

pub struct Listed {
    pub flags: BTreeMap<String, Flag>,
    pub gates: Vec<String>,
}

impl Listed {
    pub fn of(minor: &str, component: &str) -> Self {
        let outcome = offline(lab::binaries(minor).join(component))
            .arg("--help")
            .outcome();
        let help = outcome.stdout + &outcome.stderr;
        let heading = Regex::new(r"(?m)^ {2,6}(?:-\w, )?--([\w-]+)(?: (\S+))?(?:  |$)").unwrap();
        let stated =
            Regex::new(r#"\(default (?:"(.*?)"|\[(.*?)\]|(\S+?))\)(?:\s*$| \(DEPRECATED)"#)
                .unwrap();
        let headings: Vec<_> = heading.captures_iter(&help).collect();
        let flags = headings.iter().enumerate().map(|(index, found)| {
            let end = headings
                .get(index + 1)
                .map_or(help.len(), |next| next.get(0).unwrap().start());
            let text = help[found.get(0).unwrap().end()..end]
                .split("\n\n")
                .next()
                .unwrap();
            let kind = found.get(2).map_or("", |word| word.as_str());
            let default = stated
                .captures(text)
                .and_then(|groups| groups.iter().skip(1).flatten().next());
            let default = default
                .map_or(zero_of(kind), |value| value.as_str())
                .to_owned();
            // The API server would take this address from a default route, and the judge has none.
            let default = if &found[1] == "advertise-address" {
                "10.77.0.11".into()
            } else {
                default
            };
            let kind = kind.to_owned();
            (found[1].replace('_', "-"), Flag { kind, default })
        });
        let gates = Regex::new(r"(\w+)=true\|false \(").unwrap();
        Self {
            flags: flags.collect(),
            gates: gates
                .captures_iter(&help)
                .map(|found| found[1].to_owned())
                .collect(),
        }
    }
}

/// `--help` shows no default that is its type's zero.
fn zero_of(kind: &str) -> &'static str {
    match kind {
        "" | "RuntimeDefault" | "version[=true]" => "false",
        "duration" => "0s",
        "float" | "float32" | "int" | "int32" | "uint" | "Level" | "quantity" => "0",
        _ => "",
    }
}

/// Returns the default of each plain field of a component's configuration, by the field's path.
pub fn fields(minor: &str, launch: &Launch) -> BTreeMap<String, Value> {
    let config = match &*launch.component {
        "kube-proxy" | "kube-scheduler" => {
            serde_saphyr::from_str(&judge::written_config(minor, launch)).unwrap()
        }
        "kubelet" => return kubelet_fields(minor, launch),
        _ => json!({}),
    };
    let mut pending = vec![(String::new(), config)];
    let mut found = BTreeMap::new();
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Object(map) => pending.extend(
                map.into_iter()
                    .map(|(key, child)| (format!("{path}.{key}"), child)),
            ),
            Value::Null => {}
            // Before 1.22 the scheduler refuses the profiles that it writes itself.
            _ if path == ".profiles" && minor < "1.22" => {}
            value => drop(found.insert(path[1..].to_owned(), value)),
        }
    }
    found
}

/// The kubelet writes no configuration, so the field names come from nodebake's table. A name that it did not
/// know would make it fall back to lenient decoding. From 1.29, its log has the defaults.
fn kubelet_fields(minor: &str, launch: &Launch) -> BTreeMap<String, Value> {
    let number: u32 = minor[2..].parse().unwrap();
    let logged = judge::logged_config(minor, launch);
    let table = fs::read_to_string(repository("src/release/tables/kubelet-fields.txt")).unwrap();
    let fields = table
        .lines()
        .filter(|line| !line.starts_with(['#', '=']) && !line.contains('*'));
    let field = |line: &str| {
        let (path, changes) = line.split_once(' ').unwrap();
        let mut changes = changes
            .split(' ')
            .map(|change| change.split_once('=').unwrap());
        let (_, kind) = changes.rfind(|(since, _)| since.parse::<u32>().unwrap() <= number)?;
        let below = |value: &'_ Value, key: &str| {
            let mut entries = value.as_object()?.iter();
            let (_, child) = entries.find(|(name, _)| name.eq_ignore_ascii_case(key))?;
            Some(child.clone())
        };
        let default = path
            .split('.')
            .try_fold(logged.clone(), |value, key| below(&value, key));
        let zero = match kind {
            _ if path == "cpuCFSQuotaPeriod" => json!("100ms"),
            _ if path == "imageGCHighThresholdPercent" => json!(85),
            "bool" => json!(false),
            "duration" => json!("0s"),
            "int32" | "int64" | "uint32" => json!(0),
            "text" => json!(""),
            "list" => json!([]),
            _ => return None,
        };
        let is_alike =
            |value: &Value| std::mem::discriminant(value) == std::mem::discriminant(&zero);
        // With no default at hand, zero would not be one for a field that is a pointer.
        let may_be_zero =
            logged.is_null() && (kind != "int32" || !path.contains("Max") && !path.contains("max"));
        let default = default
            .filter(is_alike)
            .or((may_be_zero || zero == "").then_some(zero.clone()))?;
        Some((path.to_owned(), default))
    };
    let fields = fields
        .filter_map(field)
        .filter(|(path, _)| !["kind", "apiVersion"].contains(&path.as_str()));
    fields.collect()
}
