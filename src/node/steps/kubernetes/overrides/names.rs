//! Reads the keys of `extraArgs` as the names of flags.

use crate::node::steps::Context;
use crate::spec::{ExtraArgs, flag_name};
use nodebake_core::values::only;

/// One item of `extraArgs`.
pub struct NamedFlag<'a> {
    /// The name as the component has it.
    pub name: String,
    /// The name as the user wrote it.
    pub written: &'a str,
    /// `None` drops nodebake's own flag of this name.
    pub values: Option<&'a [nodebake_core::values::Line]>,
}

/// Refuses each key of `extra` that is not a flag's name, and yields the others.
pub fn named_flags<'a>(
    cx: &'a Context,
    section: &'a str,
    extra: &'a ExtraArgs,
) -> impl Iterator<Item = NamedFlag<'a>> {
    extra.0.iter().filter_map(move |(written, values)| {
        let name = flag_name(written);
        if !only(&name, "-.") {
            let keys = [section, "extraArgs", written];
            cx.refuse(
                cx.node
                    .fault(&keys, "this is not a flag's name; write `name: value`"),
            );
            return None;
        }
        Some(NamedFlag {
            name,
            written,
            values: values.as_deref(),
        })
    })
}
