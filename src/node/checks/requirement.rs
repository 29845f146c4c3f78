//! How a check states what must hold.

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
