//! Separates the user's mistakes (exit status 2) from all other errors (exit status 1).

use anyhow::Result;

const MAX_SHOWN: usize = 50;

/// Input that the user must correct. Each message names the place, the cause and the remedy.
#[derive(Debug, derive_more::Display, derive_more::Error)]
#[display("{}", _0.join("\n"))]
pub struct BadInput(#[error(ignore)] pub Vec<String>);

/// The errors of a run that went on after each failure.
#[derive(Debug, derive_more::Display, derive_more::Error)]
#[display("{}", _0.join("\n"))]
pub struct Failures(#[error(ignore)] pub Vec<String>);

/// Collects errors of bad input, so that one run reports all of them.
#[derive(Debug, Default)]
pub struct Faults {
    messages: Vec<String>,
    has_any: bool,
    has_more: bool,
}

impl Faults {
    /// Notes bad input and returns `None` for it. Any other error is passed on.
    pub fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is::<BadInput>() => {
                self.add(&error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn add(&mut self, error: &anyhow::Error) {
        self.has_any = true;
        for message in messages(error) {
            if self.messages.contains(&message) {
                continue;
            }
            if self.is_full() {
                self.has_more = true;
            } else {
                self.messages.push(message);
            }
        }
    }

    /// Returns all the values, or else one error with all of the bad input.
    pub fn gather<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
        let mut faults = Self::default();
        let mut values = Vec::new();
        for result in results {
            values.extend(faults.note(result)?);
        }
        faults.check().map(|()| values)
    }

    pub fn is_empty(&self) -> bool {
        !self.has_any
    }

    pub fn is_full(&self) -> bool {
        self.messages.len() >= MAX_SHOWN
    }

    pub fn check(&self) -> Result<()> {
        if self.is_empty() {
            Ok(())
        } else {
            Err(self.error())
        }
    }

    pub fn error(&self) -> anyhow::Error {
        let more = (self.has_more).then(|| format!("only the first {MAX_SHOWN} errors are shown"));
        BadInput(self.messages.iter().cloned().chain(more).collect()).into()
    }
}

/// The messages of `error`, one for each fault.
pub fn messages(error: &anyhow::Error) -> Vec<String> {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(BadInput(messages)), _) | (_, Some(Failures(messages)))
            if error.chain().len() == 1 =>
        {
            messages.clone()
        }
        _ => vec![format!("{error:#}")],
    }
}

/// Like `anyhow!`, for an error that is a [`BadInput`].
#[macro_export]
macro_rules! bad_input {
    ($($message:tt)*) => {
        anyhow::Error::new($crate::error::BadInput(vec![format!($($message)*)]))
    };
}

/// Like `bail!`, for an error that is a [`BadInput`].
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::bad_input!($($message)*))
    };
}

pub use {bad_input, refuse};

/// An error with the same messages and the same exit status.
pub fn copy(error: &anyhow::Error) -> anyhow::Error {
    if error.is::<BadInput>() {
        BadInput(messages(error)).into()
    } else {
        Failures(messages(error)).into()
    }
}

pub fn exit_status(error: &anyhow::Error) -> u8 {
    if error.is::<BadInput>() { 2 } else { 1 }
}

/// Returns "; did you mean `x`?" for the candidate that is nearest to `word`. The text is empty if none is near.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = nearest_names(word, candidates).into_iter().next();
    nearest
        .map(|name| format!("; did you mean `{name}`?"))
        .unwrap_or_default()
}

/// Up to three of the candidates that are like `word`, the likeliest first.
pub fn nearest_names<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Vec<&'a str> {
    // The word is truncated, as a comparison takes time and memory in proportion to the product of the two lengths.
    let word = word.chars().take(256).collect::<String>().to_lowercase();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase());
    let alike = candidates.into_iter().map(|name| (likeness(name), name));
    let mut alike: Vec<_> = alike.filter(|(likeness, _)| *likeness >= 0.5).collect();
    alike.sort_by(|(left, _), (right, _)| left.total_cmp(right));
    alike.dedup();
    alike.iter().rev().take(3).map(|(_, name)| *name).collect()
}
