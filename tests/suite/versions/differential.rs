//! nodebake and the real components judge the same overrides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use rayon::prelude::*;

use super::draws::{Kind, Pool};
use super::listed::{self, COMPONENTS, Listed};
use super::trial::{Override, Trial};
use super::{MINORS, judge};
use crate::support::rehearsal;

const DRAWS: usize = 2_100;
const DRAWN_MINORS: [&str; 6] = ["1.20", "1.23", "1.25", "1.29", "1.32", "1.34"];
/// The component starts with this many accepted overrides at once, and with each alone only if that fails.
const AT_ONCE: usize = 8;

/// nodebake refuses some overrides that the component takes. Each row has words of such a refusal, and the reason for it.
#[rustfmt::skip]
const OWN_RULES: &[(&str, &str)] = &[
    ("certificates and other files are derived from", "a setting of the spec drives it"),
    ("must agree with the container runtime", "a setting of the spec drives it"),
    ("cannot work without this", "the node needs it"),
    ("must listen on both", "the node needs the flag"),
    ("does one task and exits", "the component would not stay up"),
    ("only together with", "the component fails only later in its start than it is judged"),
    ("expected one of", "the component fails only later in its start than it is judged"),
    ("container-log-max-files: expected at least", "the component fails only later in its start than it is judged"),
    ("containerLogMaxFiles: expected at least", "the component fails only later in its start than it is judged"),
    ("attach-detach-reconcile-sync-period: expected at least", "the component fails only later in its start than it is judged"),
    ("log-flush-frequency: expected more than", "an old release would flush without a pause"),
];

#[derive(Default)]
struct Tally {
    counts: BTreeMap<(Kind, String), usize>,
    disagreements: Vec<String>,
}

/// A component prints its usage after its complaint.
fn last_lines(output: &str) -> String {
    let before_usage = output.split("Usage:").find(|part| !part.trim().is_empty());
    let lines = before_usage
        .unwrap_or_default()
        .lines()
        .rev()
        .filter(|line| !line.is_empty());
    let shortened: Vec<_> = lines.take(2).map(|line| format!("{line:.400}")).collect();
    shortened.join(" | ")
}

/// When they have `--config`, kube-proxy and the scheduler ignore the values of most flags.
fn is_passed_over(trial: &Trial, overrides: &[Override]) -> bool {
    ["kube-proxy", "kube-scheduler"].contains(&trial.component)
        && matches!(overrides, [Override::Flag(..)])
}

impl Tally {
    fn conclude(self) {
        for ((kind, verdict), count) in &self.counts {
            println!("{count:5}  {kind:?}: {verdict}");
        }
        println!("{:5}  in all", self.counts.values().sum::<usize>());
        assert!(
            self.disagreements.is_empty(),
            "{}",
            self.disagreements.join("\n")
        );
    }
}

fn judge_draws(trial: &Trial, draws: Vec<(Kind, Vec<Override>)>, tally: &Mutex<Tally>) {
    let note = |kind, verdict: &str, trouble: Option<String>| {
        let mut tally = tally.lock().unwrap();
        *tally.counts.entry((kind, verdict.to_owned())).or_default() += 1;
        let heading = format!("{} {}", trial.component, trial.minor);
        tally
            .disagreements
            .extend(trouble.map(|trouble| format!("{heading} {trouble}")));
    };
    let mut accepted = Vec::new();
    for (kind, overrides) in draws {
        let outcome = trial.render(&overrides);
        match outcome.code {
            Some(0) if outcome.stderr.contains("warning: ") => note(kind, "warned of", None),
            Some(0) => accepted.push((kind, overrides)),
            Some(2) if trial.start_unchecked(&overrides).is_err() => {
                note(kind, "refused by both", None)
            }
            Some(2) if is_passed_over(trial, &overrides) && outcome.stderr.contains("expected") => {
                note(kind, "refused, as the flag is written as its field", None)
            }
            Some(2) => match OWN_RULES
                .iter()
                .find(|(words, _)| outcome.stderr.contains(words))
            {
                Some((_, rule)) => note(kind, &format!("refused, as {rule}"), None),
                None => note(
                    kind,
                    "refused alone",
                    Some(format!(
                        "takes {overrides:?}: {}",
                        last_lines(&outcome.stderr)
                    )),
                ),
            },
            _ => panic!("{overrides:?}: {outcome}"),
        }
    }
    start_accepted(trial, accepted, note);
}

/// Starts the component with the overrides that nodebake accepted, and notes each one that the component refuses.
fn start_accepted(
    trial: &Trial,
    accepted: Vec<(Kind, Vec<Override>)>,
    note: impl Fn(Kind, &str, Option<String>),
) {
    // Overrides that go together are started alone, so that no other can hide their fault.
    let (alone, single): (Vec<_>, Vec<_>) = accepted
        .into_iter()
        .partition(|(kind, _)| *kind == Kind::Conflicting);
    for batch in single.chunks(AT_ONCE).chain(alone.chunks(1)) {
        let all: Vec<_> = batch
            .iter()
            .flat_map(|(_, overrides)| overrides.clone())
            .collect();
        let names: BTreeSet<_> = all.iter().map(Override::name).collect();
        let is_distinct = names.len() == all.len();
        let all_start = batch.len() > 1
            && is_distinct
            && trial.render(&all).code == Some(0)
            && trial.start().is_ok();
        for (kind, overrides) in batch {
            let start = || {
                trial.render(overrides);
                trial.start()
            };
            let refusal = if all_start { None } else { start().err() };
            note(
                *kind,
                "accepted",
                refusal.map(|output| format!("refuses {overrides:?}: {}", last_lines(&output))),
            );
        }
    }
}

/// Asserts that nodebake accepts the spec that the overrides go into. A rehearsal ends here, as the
/// overrides come from each release's own programs.
fn check_plain_specs(minors: &[impl AsRef<str>]) {
    for minor in minors {
        let outcome = Trial::new(minor.as_ref(), "kubelet").render(&[]);
        assert_eq!(outcome.code, Some(0), "{outcome}");
    }
    rehearsal::stop_before("the draws");
}

/// `SEED` and `DRAWS` in the environment pick other draws.
#[test(tier = Matrix, needs = [judge::NEEDS, FullRun(&[Minors(&MINORS)])])]
fn of_every_minor_the_components_agree_with_nodebake() {
    check_plain_specs(&DRAWN_MINORS);
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let seed = number("SEED", 1);
    let each = number("DRAWS", DRAWS).div_ceil(DRAWN_MINORS.len() * COMPONENTS.len());
    let tally = Mutex::new(Tally::default());
    for (component, _) in COMPONENTS {
        let listed: Vec<_> = ["1.17"]
            .iter()
            .chain(&DRAWN_MINORS)
            .map(|minor| Listed::of(minor, component))
            .collect();
        DRAWN_MINORS
            .par_iter()
            .zip(&listed[1..])
            .enumerate()
            .for_each(|(index, (minor, own))| {
                let trial = Trial::new(minor, component);
                assert_eq!(trial.render(&[]).code, Some(0));
                let pool = Pool {
                    component,
                    listed: own,
                    fields: &listed::fields(minor, &trial.launch()),
                    others: &listed,
                };
                let mut rng = fastrand::Rng::with_seed(
                    (seed * 10_000 + index * 100 + component.len()) as u64,
                );
                let draws = (0..each).map(|_| pool.draw(&mut rng)).collect();
                judge_draws(&trial, draws, &tally);
            });
    }
    tally.into_inner().unwrap().conclude();
}

/// Zero is the value that a component most often has a rule about.
#[test(tier = Matrix, needs = [judge::NEEDS, Minors(&[22, 34])])]
fn at_both_ends_of_every_minor_they_agree_on_each_zero() {
    let minors = ["1.22", "1.34"];
    check_plain_specs(&minors);
    let cases: Vec<_> = minors
        .into_iter()
        .flat_map(|minor| COMPONENTS.map(|(component, _)| (minor, component)))
        .collect();
    let tally = Mutex::new(Tally::default());
    cases.par_iter().for_each(|(minor, component)| {
        let trial = Trial::new(minor, component);
        assert_eq!(trial.render(&[]).code, Some(0));
        let pool = Pool {
            component,
            listed: &Listed::of(minor, component),
            fields: &listed::fields(minor, &trial.launch()),
            others: &[],
        };
        let draws = pool.zeros().map(|zero| (Kind::Valid, vec![zero])).collect();
        judge_draws(&trial, draws, &tally);
    });
    tally.into_inner().unwrap().conclude();
}

struct OverrideCount {
    all: usize,
    /// The number that nodebake refused in favour of a setting of the spec.
    refused: usize,
}

/// Starts the component with all of `overrides` at once, except those that nodebake refuses in favour of a setting of the spec.
fn defaults_start(trial: &Trial, mut overrides: Vec<Override>) -> Result<OverrideCount, String> {
    let all = overrides.len();
    let names_a_setting = regex::Regex::new(r"[ `](cluster\.\w+|kubernetes\.\w+|kubeProxy\.\w+|pki|cgroupDriver|paths\.\w+|nodes`|address`)").unwrap();
    loop {
        let outcome = trial.render(&overrides);
        if outcome.code == Some(0) {
            return trial
                .start()
                .map(|()| OverrideCount {
                    all,
                    refused: all - overrides.len(),
                })
                .map_err(|output| last_lines(&output));
        }
        let before = overrides.len();
        for error in outcome
            .stderr
            .lines()
            .filter(|line| line.starts_with("error: "))
        {
            let (_place, rest) = error["error: ".len()..].split_once(": ").unwrap();
            let (keys, message) = rest.split_once(": ").unwrap();
            if !names_a_setting.is_match(message) {
                return Err(outcome.stderr);
            }
            overrides.retain(|change| {
                let refused = keys.splitn(5, '.').last().unwrap();
                change.name() != refused && !change.name().starts_with(&format!("{refused}."))
            });
        }
        assert!(overrides.len() < before, "{outcome}");
    }
}

#[test(tier = Matrix, needs = [judge::NEEDS, FullRun(&[Minors(&MINORS)])])]
fn of_every_minor_each_flag_and_field_takes_its_default() {
    let minors = MINORS.map(|number| format!("1.{number}"));
    check_plain_specs(&minors);
    let cases: Vec<_> = minors
        .iter()
        .flat_map(|minor| COMPONENTS.map(|(component, _)| (minor, component)))
        .collect();
    let results = cases.par_iter().flat_map_iter(|(minor, component)| {
        let trial = Trial::new(minor, component);
        assert_eq!(trial.render(&[]).code, Some(0));
        let fields = listed::fields(minor, &trial.launch()).into_iter();
        let flags = Listed::of(minor, component).flags.into_iter();
        let both: [Vec<_>; 2] = [
            flags
                .map(|(name, flag)| Override::Flag(name, flag.default))
                .collect(),
            fields
                .map(|(path, value)| Override::Field(path, value))
                .collect(),
        ];
        let each = both.into_iter().filter(|overrides| !overrides.is_empty());
        each.map(|overrides| {
            defaults_start(&trial, overrides).map_err(|why| format!("{component} {minor}: {why}"))
        })
        .collect::<Vec<_>>()
    });
    let (counts, refusals): (Vec<_>, Vec<_>) = results.partition(Result::is_ok);
    let all: usize = counts.iter().flatten().map(|count| count.all).sum();
    let refused: usize = counts.iter().flatten().map(|count| count.refused).sum();
    println!(
        "{all} flags and fields set to their defaults, {refused} of them refused in favour of a setting"
    );
    let refusals: Vec<_> = refusals.into_iter().filter_map(Result::err).collect();
    assert!(refusals.is_empty(), "{}", refusals.join("\n"));
}
