//! The line between the user's mistakes (exit status 2) and everything else (1).

/// Input that the user must correct. The message names the place, the cause and the remedy.
#[derive(Debug, derive_more::Display, derive_more::Error)]
pub struct BadInput(#[error(ignore)] pub String);

/// Like `anyhow!`, for an error that is a [`BadInput`].
macro_rules! bad_input {
    ($($message:tt)*) => {
        anyhow::Error::new($crate::error::BadInput(format!($($message)*)))
    };
}

/// Like `bail!`, for an error that is a [`BadInput`].
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::bad_input!($($message)*))
    };
}

pub(crate) use {bad_input, refuse};

pub fn exit_status(error: &anyhow::Error) -> u8 {
    if error.is::<BadInput>() { 2 } else { 1 }
}

/// "; did you mean `x`?" for the candidate that `word` is most likely a misspelling of, or nothing.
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
    // Comparing takes time and memory by the product of two lengths.
    let word = word.chars().take(256).collect::<String>().to_lowercase();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase());
    let alike = candidates.into_iter().map(|name| (likeness(name), name));
    let mut alike = Vec::from_iter(alike.filter(|(likeness, _)| *likeness >= 0.5));
    alike.sort_by(|a, b| a.0.total_cmp(&b.0));
    alike.dedup();
    alike.iter().rev().take(3).map(|(_, name)| *name).collect()
}
