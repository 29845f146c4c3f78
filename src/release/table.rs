//! Names that come and go with releases. `scripts/tables.sh` writes the files in `tables/`.

use std::collections::BTreeMap;

const ABSENT: &str = "-";
const UNSURE: &str = "?";

pub struct Table {
    /// The minors whose real binaries were probed to make the table.
    probed: Vec<u64>,
    /// Each state holds from its minor until the next.
    rows: BTreeMap<&'static str, Vec<(u64, &'static str)>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Presence {
    /// The minor has the name, with this state, such as a flag's type.
    Has(&'static str),
    /// The name came or went between two minors that were probed.
    Unsure,
    /// The name has been removed. The text completes "it was removed".
    Gone(String),
    /// The first minor that is known to have it.
    Later(u64),
    Unknown,
}

impl Table {
    pub(super) fn parse(text: &'static str) -> Self {
        let mut probed = Vec::new();
        let mut rows = BTreeMap::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let mut words = line.split(' ');
            let change = |word: &'static str| {
                let (minor, state) = word.split_once('=')?;
                Some((minor.parse().ok()?, state))
            };
            match words.next() {
                Some("=") => probed.extend(words.filter_map(|word| word.parse::<u64>().ok())),
                Some(name) => drop(rows.insert(name, words.filter_map(change).collect())),
                None => {}
            }
        }
        Self { probed, rows }
    }

    pub fn is_probed(&self, minor: u64) -> bool {
        self.probed.contains(&minor)
    }

    pub fn presence(&self, name: &str, minor: u64) -> Presence {
        let Some(changes) = self.rows.get(name) else {
            return Presence::Unknown;
        };
        let (past, future) =
            changes.split_at(changes.partition_point(|(since, _)| *since <= minor));
        match (past, future.iter().find(|(_, state)| *state != UNSURE)) {
            ([.., (_, UNSURE)], _) => Presence::Unsure,
            ([.., (unsure, UNSURE), (gone, ABSENT)], _) => {
                Presence::Gone(format!("after Kubernetes 1.{}, by 1.{gone}", unsure - 1))
            }
            ([.., (gone, ABSENT)], _) => Presence::Gone(format!("in Kubernetes 1.{gone}")),
            ([.., (_, state)], _) => Presence::Has(state),
            ([], Some((first, _))) => Presence::Later(*first),
            ([], None) => Presence::Gone("before Kubernetes 1.17".into()),
        }
    }

    /// What the minor has, each with its state.
    pub fn of(&self, minor: u64) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.rows.iter().filter_map(move |(name, changes)| {
            let (_, state) = changes.iter().rfind(|(since, _)| *since <= minor)?;
            (![ABSENT, UNSURE].contains(state)).then_some((*name, *state))
        })
    }

    /// What any minor has, each with its latest state and a sentence that says which minors.
    pub fn of_any(&self) -> impl Iterator<Item = (&'static str, &'static str, String)> {
        self.rows.iter().filter_map(|(name, changes)| {
            let mut known = changes
                .iter()
                .filter(|(_, state)| ![ABSENT, UNSURE].contains(state));
            let &(first, _) = known.clone().next()?;
            let &(_, state) = known.next_back()?;
            let minors = match changes.last() {
                Some((gone, ABSENT)) => format!("From Kubernetes 1.{first}, and gone in 1.{gone}."),
                _ => format!("From Kubernetes 1.{first}."),
            };
            Some((*name, state, minors))
        })
    }
}
