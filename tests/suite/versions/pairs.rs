//! Two settings can each be right, and stop a node together. The real components judge every pair.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use rayon::prelude::*;
use serde_json::json;

use super::features::{self, Choice, Combination};
use super::judge;
use super::launch::Launch;
use super::machine::{self, Kubeadm, Runtime};
use crate::cli::assert_has;
use crate::support::{Outcome, Project, rehearsal};

const RENDER: [&str; 5] = ["render", "--all", "--skip-tags=artifacts", "-o", "out"];

/// A component's verdict, which is shared by all that start it in the same way. `Err` holds its output.
type Verdict = Arc<OnceLock<Result<(), String>>>;

/// The judges of one minor.
struct Judges<'a> {
    minor: &'a str,
    runtime: &'a Runtime,
    kubeadm: Kubeadm,
    verdicts: Mutex<HashMap<String, Verdict>>,
}

/// Returns all that decides a component's start, but for its keys, which differ in each project.
fn fingerprint(launch: &Launch, overlay: &Path) -> String {
    let paths = launch.args.iter().filter_map(|arg| arg.split_once("=/"));
    let texts = paths.filter_map(|(_, path)| fs::read_to_string(overlay.join(path)).ok());
    let settings: String = texts.filter(|text| !text.contains("-----BEGIN")).collect();
    let is_key = |line: &&str| line.contains("token:") || line.contains("-data:");
    let settings: Vec<_> = settings.lines().filter(|line| !is_key(line)).collect();
    json!([launch.component, launch.args, launch.environment, settings]).to_string()
}

impl<'a> Judges<'a> {
    fn new(minor: &'a str, runtime: &'a Runtime) -> Self {
        Self {
            minor,
            runtime,
            kubeadm: Kubeadm::of(minor),
            verdicts: Mutex::default(),
        }
    }

    fn start(&self, launch: &Launch) -> Result<(), String> {
        // There is no Docker here for the kubelet to drive by itself.
        let uses_dockershim = launch.flag("network-plugin").is_some();
        if launch.component == "kubelet" && !uses_dockershim {
            judge::kubelet_runs(self.minor, launch, &self.runtime.socket())
        } else {
            judge::judge(self.minor, launch)
        }
    }

    /// Returns the output of each component that refuses the rendered nodes.
    fn refusals(&self, project: &Project, combination: &Combination) -> Vec<String> {
        let mut refusals = Vec::new();
        for node in ["cp1", "w1"] {
            let overlay = project.path("out").join(node);
            machine::boot(&overlay);
            if combination.value("bootstrap").is_some() {
                let runtime = combination.value("runtime").unwrap_or("containerd");
                self.kubeadm.finish(&overlay, runtime);
            }
            for launch in Launch::all(&overlay) {
                let key = fingerprint(&launch, &overlay);
                let verdict = Arc::clone(self.verdicts.lock().unwrap().entry(key).or_default());
                if let Err(output) = verdict.get_or_init(|| self.start(&launch)) {
                    let lines: Vec<_> = output.lines().rev().take(3).collect();
                    refusals.push(format!("{} on {node}: {lines:?}", launch.component));
                }
            }
        }
        refusals
    }
}

fn render(combination: &Combination, minor: &str) -> (Project, Outcome) {
    let project = Project::new(&combination.spec(minor).to_string());
    let outcome = project.run(&RENDER);
    (project, outcome)
}

#[derive(Default)]
struct Tally {
    counts: BTreeMap<&'static str, usize>,
    /// The choices that were accepted with no warning at least once.
    judged: BTreeSet<Choice>,
    disagreements: Vec<String>,
}

fn try_combination(judges: &Judges, combination: &Combination, tally: &Mutex<Tally>) {
    let (project, outcome) = render(combination, judges.minor);
    let refusals = match outcome.code {
        Some(0) => judges.refusals(&project, combination),
        Some(2) => Vec::new(),
        _ => panic!("{combination:?}: {outcome}"),
    };
    let mut tally = tally.lock().unwrap();
    let has_warning = outcome.stderr.contains("warning: ");
    let verdict = match (outcome.code, has_warning, refusals.is_empty()) {
        (Some(2), ..) => "refused by nodebake",
        (_, true, true) => "warned of, and started",
        (_, true, false) => "warned of, and refused by a component",
        (_, false, true) => {
            tally.judged.extend(&combination.0);
            "accepted, and started"
        }
        (_, false, false) => {
            let heading = format!("{} {combination:?}", judges.minor);
            tally
                .disagreements
                .push(format!("{heading}: {refusals:#?}"));
            "accepted, and refused by a component"
        }
    };
    *tally.counts.entry(verdict).or_default() += 1;
}

#[test(tier = Bases, needs = [judge::NEEDS, machine::NEEDS, FullRun(&[Minors(&[22, 29, 34])])])]
fn the_components_accept_each_pair_of_features_that_nodebake_accepts() {
    let combinations = features::combinations();
    let alone = combinations
        .iter()
        .filter(|combination| combination.0.len() == 1);
    for combination in alone {
        let (_, outcome) = render(combination, "1.34");
        assert_eq!(outcome.code, Some(0), "{combination:?}: {outcome}");
    }
    rehearsal::stop_before("the pairs");

    let runtime = Runtime::start();
    let tally = Mutex::new(Tally::default());
    // A component spends most of its start waiting, so more of them run than there are processors.
    let threads = rayon::ThreadPoolBuilder::new()
        .num_threads(6)
        .build()
        .unwrap();
    for minor in ["1.22", "1.29", "1.34"] {
        let judges = Judges::new(minor, &runtime);
        let try_one = |combination| try_combination(&judges, combination, &tally);
        threads.install(|| combinations.par_iter().for_each(try_one));
        let counts = std::mem::take(&mut tally.lock().unwrap().counts);
        let starts = judges.verdicts.lock().unwrap().len();
        let specs = combinations.len();
        println!("{minor}: {specs} specs, {starts} different starts: {counts:?}");
    }
    let tally = tally.into_inner().unwrap();
    let disagreements = tally.disagreements.join("\n");
    assert!(disagreements.is_empty(), "{disagreements}");
    assert_eq!(Vec::from_iter(tally.judged), sorted_choices());
}

fn sorted_choices() -> Vec<Choice> {
    let mut choices = features::choices();
    choices.sort();
    choices
}

fn combination(choices: &[(&'static str, &'static str)]) -> Combination {
    let choices = choices
        .iter()
        .map(|&(feature, value)| Choice { feature, value });
    Combination(choices.collect())
}

const DUAL_STACK_CLOUD: [(&str, &str); 2] = [("families", "ipv4+ipv6"), ("cloud", "external")];

#[test(tier = Bases, needs = [judge::NEEDS, machine::NEEDS, Minors(&[24])])]
fn the_kubelet_refuses_two_addresses_with_a_cloud_and_a_proxy_before_the_api() {
    let (project, _) = render(&combination(&DUAL_STACK_CLOUD), "1.24");
    let kubelet = || Launch::all(&project.path("out/cp1")).remove(0);
    rehearsal::stop_before("the kubelet");
    let runtime = Runtime::start();
    let start = |launch: &Launch| judge::kubelet_runs("1.24", launch, &runtime.socket());
    start(&kubelet()).unwrap();

    let mut with_pair = kubelet();
    with_pair.args.push("--node-ip=10.77.0.11,fd00::11".into());
    assert_has(&start(&with_pair).unwrap_err(), &["dual-stack --node-ip"]);

    let mut behind_proxy = kubelet();
    let kubeconfig = "out/cp1/etc/kubernetes/node-kubeconfig.yaml";
    let remote = project.read(kubeconfig).replace("127.0.0.1", "10.77.0.12");
    project.write(kubeconfig, remote);
    let proxy = format!("http://{}:3128", features::PROXY_ADDRESS);
    behind_proxy.environment.insert("HTTPS_PROXY".into(), proxy);
    assert_has(&start(&behind_proxy).unwrap_err(), &["proxyconnect"]);
}

/// Returns `--node-ip` of the control-plane node's kubelet, with these settings on top of dual stack in a cloud.
fn node_ip(settings: &[&str]) -> String {
    let project = Project::new(&combination(&DUAL_STACK_CLOUD).spec("1.34").to_string());
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    project.ok(&RENDER.into_iter().chain(settings).collect::<Vec<_>>());
    let kubelet = Launch::all(&project.path("out/cp1")).remove(0);
    kubelet.flag("node-ip").unwrap().to_owned()
}

#[test]
fn with_a_cloud_the_kubelet_gets_two_addresses_only_if_it_takes_them() {
    let (one, both) = ("10.77.0.11", "10.77.0.11,fd00::11");
    let old = "kubernetes.version=v1.28.4";
    assert_eq!(node_ip(&[]), both);
    assert_eq!(node_ip(&[old]), one);
    assert_eq!(node_ip(&[old, "kubernetes.bootstrap=kubeadm"]), one);
    let gate = "cluster.featureGates.CloudDualStackNodeIPs=true";
    assert_eq!(node_ip(&[old, gate]), both);
    assert_eq!(node_ip(&[old, "defaults.cloud.external=false"]), both);

    let choices = [
        DUAL_STACK_CLOUD[0],
        DUAL_STACK_CLOUD[1],
        ("join", "generic"),
    ];
    let (project, _) = render(&combination(&choices), "1.24");
    let settings = project.read("out/w1/etc/nodebake/settings/nodebake-identify");
    assert!(!settings.contains("-6"), "{settings}");
    let pair = format!("nodes.cp1.kubelet.extraArgs.node-ip={both:?}");
    let error = project.refused(&["plan", "--set", &pair]);
    assert_has(&error, &["extraArgs.node-ip", "exits on two addresses"]);
}

#[test]
fn a_virtual_ip_in_a_cloud_that_filters_addresses_is_reported() {
    let warnings = |provider| {
        let choices = [("vip", "on"), ("provider", provider)];
        render(&combination(&choices), "1.34").1.stderr
    };
    assert_has(&warnings("aws"), &["cluster.vip", "cluster.endpoint"]);
    assert!(!warnings("vsphere").contains("warning"));
}
