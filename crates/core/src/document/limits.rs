//! How large a YAML document may be once its aliases are expanded.

use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, NonFiniteFloatPolicy, Options};

const MAX_DEPTH: usize = 64;
/// The most values in a document, counting its keys.
const MAX_VALUES: usize = 250_000;
const MAX_TEXT_MIB: usize = 16;

/// Returns the parser's options. Aliases have no tighter limit than values, as every node of a fleet may merge the same
/// anchor.
pub fn options() -> Options {
    serde_saphyr::options! {
        // A snippet could show a secret from a neighbouring line.
        with_snippet: false,
        // A commit hash such as 5e31234 parses as an infinite number, so its text is taken from the file.
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            flow_nesting_limit: MAX_DEPTH + 1,
            max_nodes: MAX_VALUES,
            max_aliases: MAX_VALUES,
            max_anchors: MAX_VALUES,
            max_merge_keys: MAX_VALUES,
            max_recorded_anchor_events: 2 * MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            max_recorded_anchor_bytes: MAX_TEXT_MIB << 20,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// A message about the limit that was exceeded, if that is what `error` is about.
pub fn exceeded(error: &Error) -> Option<String> {
    let values = || {
        format!("with its aliases expanded, this has more values than the limit of {MAX_VALUES}")
    };
    let depth = || format!("this is nested deeper than the limit of {MAX_DEPTH} levels");
    Some(match error {
        Error::AliasError { error, .. } => return exceeded(error),
        Error::AliasReplayLimitExceeded { .. } => values(),
        Error::AliasReplayStackDepthExceeded { .. } => depth(),
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => depth(),
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => format!(
                "with its aliases expanded, this has more text than the limit of {MAX_TEXT_MIB} MiB"
            ),
            BudgetBreach::Documents { .. } | BudgetBreach::SequenceUnbalanced => return None,
            _ => values(),
        },
        // The scanner looks ahead, so it can be the first to see brackets that go too deep.
        other if other.to_string().contains("recursion limit") => depth(),
        _ => return None,
    })
}
