//! One thing that an image holds, and how two versions of it differ.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use similar::TextDiff;

use super::report::{Change, Cost};
use crate::cache::DigestCache;
use crate::digest::Digest;
use crate::plan::HostFile;
use crate::report::Cancellation;
use crate::secrets::mask_text;

pub const MAX_SHOWN_BYTES: u64 = 1 << 20;

/// By path, or by what they are.
pub type Items<'a> = BTreeMap<String, Item<'a>>;

pub struct Item<'a> {
    /// Empty where no step is known.
    pub step: &'a str,
    /// All but its content, such as its mode.
    pub about: String,
    pub body: Body<'a>,
    /// All of it is secret.
    pub is_hidden: bool,
    pub cost: Cost,
}

#[derive(PartialEq)]
pub enum Body<'a> {
    Bytes(Cow<'a, [u8]>),
    Files(Vec<&'a HostFile>),
    Digest(Digest),
    List(BTreeSet<String>),
}

pub struct Comparer<'a> {
    pub digests: &'a DigestCache,
    /// Those of both specs.
    pub secrets: Vec<String>,
    /// The lines to show around a change.
    pub context: usize,
    pub cancellation: &'a Cancellation,
}

impl<'a> Item<'a> {
    pub fn new(body: Body<'a>, cost: Cost) -> Self {
        Self {
            step: "",
            about: String::new(),
            body,
            is_hidden: false,
            cost,
        }
    }

    /// `None` for an empty one.
    pub fn list(lines: impl IntoIterator<Item = String>, cost: Cost) -> Option<Self> {
        let lines = BTreeSet::from_iter(lines);
        (!lines.is_empty()).then(|| Self::new(Body::List(lines), cost))
    }
}

impl Comparer<'_> {
    /// Each with its key, and the step that makes it.
    pub(super) fn changes<'i>(
        &self,
        before: &'i Items,
        after: &'i Items,
    ) -> Result<Vec<(&'i str, Change)>> {
        let mut changes = Vec::new();
        for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let (was, is) = (before.get(key), after.get(key));
            let has_same_body = was
                .zip(is)
                .map_or(Ok(false), |(was, is)| self.is_same(&was.body, &is.body))?;
            let about =
                |item: Option<&'i Item>| item.map(|it| &it.about).filter(|it| !it.is_empty());
            let Some(item) = is
                .or(was)
                .filter(|_| !has_same_body || about(was) != about(is))
            else {
                continue;
            };
            let mut lines = Vec::new();
            if about(was) != about(is) {
                lines.extend(
                    about(was)
                        .map(|it| format!("# was: {it}"))
                        .into_iter()
                        .chain(about(is).map(|it| format!("# now: {it}"))),
                );
            }
            if !has_same_body {
                lines.extend(self.lines(key, was, is)?);
            }
            let title = if item.step.is_empty() {
                key.clone()
            } else {
                format!("{key} (step {})", item.step)
            };
            changes.push((
                item.step,
                Change {
                    title,
                    lines,
                    cost: was.into_iter().chain(is).map(|it| it.cost).max(),
                },
            ));
        }
        Ok(changes)
    }

    pub(super) fn is_same(&self, was: &Body, is: &Body) -> Result<bool> {
        Ok(was == is
            || (!matches!(was, Body::List(_)) && self.digests_of(was)? == self.digests_of(is)?))
    }

    fn digests_of(&self, body: &Body) -> Result<Vec<Digest>> {
        match body {
            Body::Bytes(bytes) => Ok(vec![Digest::of(bytes)]),
            Body::Files(files) => files
                .iter()
                .map(|it| Ok(self.digests.of_file(&it.open()?, self.cancellation)?.0))
                .collect(),
            Body::Digest(digest) => Ok(vec![digest.clone()]),
            Body::List(_) => Ok(Vec::new()),
        }
    }

    fn lines(&self, key: &str, was: Option<&Item>, is: Option<&Item>) -> Result<Vec<String>> {
        const NOT_SHOWN: &str = "# a secret or a certificate in it changes, and is not shown";
        if was.into_iter().chain(is).any(|it| it.is_hidden) {
            return Ok(Vec::from_iter(
                was.and(is)
                    .map(|_| "# its content changes, and is not shown".into()),
            ));
        }
        let (Some(before), Some(after)) = (self.text(was)?, self.text(is)?) else {
            return Ok(signed(&self.names(was)?, &self.names(is)?));
        };
        let [shown_before, shown_after] =
            [&before, &after].map(|it| without_certificates(&mask_text(it, &self.secrets)));
        let name = |side, item: Option<&Item>| {
            item.map_or("/dev/null".into(), |_| {
                format!("{side}/{}", key.trim_start_matches('/'))
            })
        };
        let diff = TextDiff::from_lines(&shown_before, &shown_after);
        let text = diff
            .unified_diff()
            .context_radius(self.context)
            .header(&name("a", was), &name("b", is))
            .to_string();
        let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
        let changed = |diff: &TextDiff<str>| {
            diff.ops()
                .iter()
                .filter(|it| it.tag() != similar::DiffTag::Equal)
                .count()
        };
        if changed(&diff) < changed(&TextDiff::from_lines(&before, &after)) {
            lines.push(NOT_SHOWN.into());
        }
        Ok(lines)
    }

    /// `None` for what is no text. An item that is not there has an empty one.
    fn text(&self, item: Option<&Item>) -> Result<Option<String>> {
        let bytes = match item.map(|it| &it.body) {
            None => Vec::new(),
            Some(Body::Bytes(bytes)) => bytes.to_vec(),
            Some(Body::Files(files)) if files.len() == 1 && files[0].size <= MAX_SHOWN_BYTES => {
                crate::text::bytes(&files[0].path)?
            }
            Some(_) => return Ok(None),
        };
        Ok(String::from_utf8(bytes)
            .ok()
            .filter(|it| !it.contains('\0')))
    }

    /// A list's lines, or else the digests of the content.
    fn names(&self, item: Option<&Item>) -> Result<BTreeSet<String>> {
        match item.map(|it| &it.body) {
            None => Ok(BTreeSet::new()),
            Some(Body::List(lines)) => Ok(lines.clone()),
            // A digest of text could give away a short secret in it.
            Some(_) if self.text(item)?.is_some() => Ok(["text".into()].into()),
            Some(body) => Ok(self
                .digests_of(body)?
                .iter()
                .map(ToString::to_string)
                .collect()),
        }
    }
}

fn signed(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Vec<String> {
    let gone = before.difference(after).map(|it| format!("# - {it}"));
    gone.chain(after.difference(before).map(|it| format!("# + {it}")))
        .collect()
}

/// Nobody can review one, and without the state they are made up.
fn without_certificates(text: &str) -> String {
    let mut is_inside = false;
    let line = |line: &str| match (
        line.trim(),
        line.split_once("-data: ")
            .filter(|it| it.0.contains("certificate")),
    ) {
        (start, _) if start.starts_with("-----BEGIN ") => {
            is_inside = true;
            line.to_owned()
        }
        (end, _) if end.starts_with("-----END ") => {
            is_inside = false;
            line.to_owned()
        }
        _ if is_inside => String::new(),
        (_, Some((name, _))) => format!("{name}-data: …\n"),
        _ => line.to_owned(),
    };
    text.split_inclusive('\n').map(line).collect()
}
