//! What must hold between the spec's values, beyond each one's own type.

mod networks;
mod nodes;

pub use networks::networks;
pub use nodes::nodes;

/// Returns bad input at `$keys` of the spec unless the condition holds.
macro_rules! require {
    ($condition:expr, $spec:expr, $keys:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($spec.fault(&$keys, format!($($message)*)));
        }
    };
}

pub(crate) use require;
