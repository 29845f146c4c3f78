//! These tests check the second law for each key of the schema: `diff`, `verify` and an update see
//! a change of the key exactly when the baked image differs. A change that a bake refuses proves
//! nothing, and fails the test.

use std::collections::BTreeMap;

use serde_json::Value;

use super::images::Images;
use super::values::{self, FILES, Key, SPEC};
use crate::bake::sh;
use crate::cli::with_settings;
use crate::fetch::server::Server;
use crate::fetch::site::online;
use crate::silent::charts::write_chart;
use crate::stock::Stock;
use crate::support::Need::{self, All, Lab, Tool};
use crate::support::{Outcome, Run, lab, rehearsal, repository};
use crate::verify;

const NEEDS: Need = All(&[Images::NEEDS, Lab("addons"), Tool("openssl")]);

const MORE_PROGRAMS: &str = "
cp -r bin aws-bin; cp bin/kubelet aws-bin/ecr-credential-provider
cp -r bin runtime-bin; mkdir runtime-bin/cni
for name in containerd containerd-shim-runc-v2 ctr runc crictl kubeadm cni/bridge; do cp bin/kubelet runtime-bin/$name; done";

/// One change of one key.
struct Change {
    node: &'static str,
    given: Vec<String>,
    setting: String,
    is_rendered: bool,
}

impl Change {
    /// `extends` works only in a file, so its value here is the name of a spec that has it.
    fn later_spec(&self) -> Option<&str> {
        self.setting.strip_prefix("extends=")
    }
}

#[derive(Debug, PartialEq)]
enum Updated {
    Nothing,
    Changes,
    Refused,
}

struct Judge {
    images: Images,
    server: Server,
    effective: Value,
}

impl Judge {
    fn new() -> Self {
        let packages = ["installed", "also-installed"].map(|name| Stock::package(name, "1.0"));
        let images = Images::within(verify::project(), &packages.concat());
        let project = &images.0;
        project.write("nodebake.yaml", SPEC);
        write_chart(project, "chart");
        sh(
            project,
            &format!(
                "PATH={}:$PATH; {FILES}{MORE_PROGRAMS}",
                lab::path("addons").display()
            ),
        );
        Self {
            server: Server::of_folder(project.path("served")),
            effective: serde_json::from_str(&project.ok(&["spec", "--json"])).unwrap(),
            images,
        }
    }

    fn change(&self, key: &Key) -> Change {
        let other = key.other();
        let usual_node = if key.name.contains("windows") {
            "win"
        } else {
            "cp1"
        };
        let node = other.and_then(|other| other.node).unwrap_or(usual_node);
        let sum = sh(&self.images.0, "sha256sum <addon.yaml | cut -c 1-64");
        let filled = |text: &str| {
            let text = text
                .replace("NODE", &format!("nodes.{node}"))
                .replace("URL", &self.server.url());
            text.replace("ADDON_SUM", &format!("sha256:{}", sum.trim()))
        };
        let path = filled(&key.name)
            .replace("users.NAME", "users.ops")
            .replace("NAME", "extra")
            .replace("[]", "[0]");
        let pointer = format!(
            "/{}",
            path.replace('/', "~1")
                .replace(['.', '['], "/")
                .replace(']', "")
        );
        let now = self.effective.pointer(&pointer).unwrap_or(&Value::Null);
        let value = other.map_or_else(|| key.other_value(now), |other| filled(other.value));
        let names_its_key = ["nodes.", "cluster."]
            .iter()
            .any(|start| value.starts_with(start));
        Change {
            node,
            given: other
                .iter()
                .flat_map(|other| other.given)
                .map(|setting| filled(setting))
                .collect(),
            setting: if names_its_key {
                value
            } else {
                format!("{path}={value}")
            },
            is_rendered: node == "win" || other.is_some_and(|other| other.is_rendered),
        }
    }

    /// Runs nodebake on the earlier spec, or on the later.
    fn run(&self, change: &Change, is_later: bool, words: &str) -> Outcome {
        // The value of `--to` comes last, and may have spaces.
        let (words, to) = words.split_at(words.find("--to=").unwrap_or(words.len()));
        let words = words.split(' ').chain([to, "--node", change.node]);
        let mut arguments: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        if change.is_rendered {
            arguments.push("--skip-tags=kubelet-binary,kubectl-binary,windows-binaries,windows-kube-proxy-binary");
        }
        let mut settings: Vec<&String> = change.given.iter().collect();
        match change.later_spec() {
            _ if !is_later => {}
            Some(file) => arguments.extend(["--file", file]),
            None => settings.push(&change.setting),
        }
        let settings: Vec<&str> = settings.into_iter().map(String::as_str).collect();
        let mut command = online(&self.images.0, &with_settings(&arguments, &settings));
        command.env("SOURCE_DATE_EPOCH", "1700000000").outcome()
    }

    /// Bakes or renders the node as `output`, and returns the output's digest.
    fn make(&self, change: &Change, is_later: bool, output: &str) -> Result<String, String> {
        let command = if change.is_rendered {
            "render"
        } else {
            "bake --engine=direct --no-provenance"
        };
        let outcome = self.run(
            change,
            is_later,
            &format!("{command} --json --accept-changes -o {output}"),
        );
        if outcome.code != Some(0) {
            return Err(format!("it cannot be made: {outcome}"));
        }
        let result: Value = serde_json::from_str(&outcome.stdout).unwrap();
        Ok(result["outputs"][0]["digest"].to_string())
    }

    fn updated(&self, change: &Change) -> Updated {
        // The state treats a spec with another file name as that of another cluster.
        let option = if change.later_spec().is_some() {
            "--accept-changes"
        } else {
            ""
        };
        let update = format!("update --force -o bundle.tar {option}");
        if self.run(change, true, &update).code != Some(0) {
            return Updated::Refused;
        }
        self.images.unpack("bundle.tar");
        // The image has none of the programs that a site's settings need.
        let outcome = self.images.apply("earlier.raw", "--dry-run --force");
        let said: Vec<&str> = outcome
            .stdout
            .lines()
            .filter(|line| !line.contains("this node has no "))
            .collect();
        let record = "/etc/nodebake/record.json";
        let has_same_record = self.images.enter(
            "earlier.raw",
            &format!("cmp {record} /run/outside/nodebake-update/files{record}"),
        );
        if outcome.code != Some(0) || said.iter().any(|line| line.contains("--force")) {
            Updated::Refused
        } else if said.len() > 1 || has_same_record.code != Some(0) {
            Updated::Changes
        } else {
            Updated::Nothing
        }
    }

    /// Returns whether the change alters the image. An error names the command that disagrees.
    fn judge(&self, key: &Key, change: &Change) -> Result<bool, String> {
        let project = &self.images.0;
        sh(
            project,
            "rm -rf .nodebake nodebake-ca.txt nodebake.lock earlier earlier.raw later later.raw kept",
        );
        let [earlier, later] = match change.is_rendered {
            true => ["earlier", "later"],
            false => ["earlier.raw", "later.raw"],
        };
        let before = self.make(change, false, earlier)?;
        sh(project, "cp -a .nodebake kept");
        let updated = (!change.is_rendered).then(|| self.updated(change));
        let differs = self.make(change, true, later)? != before;

        let verified = self.run(change, true, &format!("verify --json {earlier}"));
        let report: Value = serde_json::from_str(&verified.stdout).unwrap_or_default();
        let mut checks = report["checks"].as_array().into_iter().flatten();
        let has_passed = checks.any(|check| check["name"] == "spec" && check["status"] == "passed");
        if has_passed == differs {
            return Err(format!(
                "the image differs: {differs}, but verify says {verified}"
            ));
        }

        let base = if change.is_rendered || key.name.contains("base.") {
            ""
        } else {
            " --base=base.raw"
        };
        let to = match change.later_spec() {
            Some(file) => format!("--to-spec={file}"),
            None => format!("--to={}", change.setting),
        };
        let words = format!("diff --json --state=kept{base} {to}");
        let compared = self.run(change, false, &words);
        let report: Value = serde_json::from_str(&compared.stdout).unwrap_or_default();
        if report["differs"] != differs {
            return Err(format!(
                "the image differs: {differs}, but diff says {compared}"
            ));
        }

        let Some(updated) = updated else {
            return Ok(differs);
        };
        let expected = match report["nodes"][0]["needs"].as_str() {
            None => Updated::Nothing,
            Some("image") => Updated::Refused,
            Some(_) => Updated::Changes,
        };
        let promise = promise_of_manual(&key.name);
        let breaks_promise = matches!(
            (promise.as_str(), &updated),
            ("Yes", Updated::Refused) | ("Refused", Updated::Changes)
        );
        if updated != expected || breaks_promise {
            return Err(format!(
                "by diff {expected:?} and by the manual {promise}, but the update: {updated:?}"
            ));
        }
        Ok(differs)
    }
}

/// The key's cell for updates, in the manual's table of where each setting takes effect.
fn promise_of_manual(key: &str) -> String {
    let manual = std::fs::read_to_string(repository("docs/spec.md")).unwrap();
    let (_, table) = manual.split_once("<!-- reach -->").unwrap();
    let key = key.trim_start_matches("NODE.");
    let covers = |section: &str| {
        key.strip_prefix(section)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let mut rows = table.lines().map(|line| {
        line.trim_matches(['|', ' '])
            .split(" | ")
            .collect::<Vec<_>>()
    });
    let row = rows.find(|cells| cells[0].split('`').any(covers)).unwrap();
    row.last().unwrap().to_string()
}

/// Judges one key in `every`, starting at the index `first`, and returns the result for each.
fn judge_keys(first: usize, every: usize) -> BTreeMap<String, Result<bool, String>> {
    let judge = Judge::new();
    let schema: Value = serde_json::from_str(&judge.images.0.ok(&["spec", "--schema"])).unwrap();
    let keys = values::keys(&schema);
    assert!(keys.len() > 220, "{}", keys.len());
    let chosen = keys.iter().skip(first).step_by(every);
    let judged = chosen.map(|key| {
        let change = judge.change(key);
        (
            format!("{} on {}", change.setting, change.node),
            judge.judge(key, &change),
        )
    });
    judged.collect()
}

#[track_caller]
fn assert_all_agree(results: &BTreeMap<String, Result<bool, String>>) {
    let faults = results.iter().filter_map(|(change, result)| {
        Some(format!("{change}: {:.1200}\n", result.as_ref().err()?))
    });
    let faults: String = faults.collect();
    let changed = results
        .values()
        .filter(|result| **result == Ok(true))
        .count();
    println!("of {} keys, {changed} changed the image", results.len());
    assert!(faults.is_empty() && changed > results.len() / 2, "{faults}");
}

#[test(needs = [NEEDS])]
fn every_comparison_agrees_on_a_sample_of_the_keys() {
    assert_all_agree(&judge_keys(3, 16));
}

#[test(tier = Laws, needs = [NEEDS])]
fn every_comparison_agrees_on_each_key() {
    rehearsal::stop_before("every key, of which the quick tier has a sample");
    let results = std::thread::scope(|scope| {
        let odd = scope.spawn(|| judge_keys(1, 2));
        judge_keys(0, 2)
            .into_iter()
            .chain(odd.join().unwrap())
            .collect()
    });
    assert_all_agree(&results);
}
