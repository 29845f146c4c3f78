//! What a control demands of the value of a flag or a setting.

use crate::check::verify::outcome::Finding;

/// A condition on a value. A list is separated by commas, and a flag that is not set has an empty value.
#[derive(Clone, Copy)]
pub(super) enum Demand {
    Set,
    Unset,
    Is(&'static str),
    IsOrUnset(&'static str),
    Has(&'static str),
    /// No item is among these.
    Lacks(&'static [&'static str]),
    AtLeast(i64),
    /// The flag is set, and each of its items is among these.
    Among(&'static [&'static str]),
}

impl Demand {
    pub(super) fn finding(self, subject: String, value: &str) -> Option<Finding> {
        let mut items = value
            .split(',')
            .map(|item| item.trim_matches(['[', ']', '"']));
        let is_met = match self {
            Self::Set => !value.is_empty(),
            Self::Unset => value.is_empty(),
            Self::Is(wanted) => value == wanted,
            Self::IsOrUnset(wanted) => value.is_empty() || value == wanted,
            Self::Has(item) => items.any(|own| own == item),
            Self::Lacks(unwanted) => items.all(|item| !unwanted.contains(&item)),
            Self::AtLeast(least) => value.parse().is_ok_and(|number: i64| number >= least),
            Self::Among(good) => items.all(|item| good.contains(&item)),
        };
        let problem = if value.is_empty() {
            "is not set".into()
        } else {
            format!("is {value:.200}")
        };
        (!is_met).then(|| Finding::new(subject, problem))
    }
}
