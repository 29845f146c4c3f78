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
    // Comparing takes time and memory by the product of two lengths.
    let word = word.chars().take(256).collect::<String>().to_lowercase();
    candidates
        .into_iter()
        .map(|name| {
            (
                strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase()),
                name,
            )
        })
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| format!("; did you mean `{name}`?"))
        .unwrap_or_default()
}
