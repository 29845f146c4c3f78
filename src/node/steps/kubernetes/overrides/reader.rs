//! Reports what is wrong with a component's values.

use std::fmt::Display;

use super::limits::{CHECK_THE_HELP, Objection};
use crate::node::steps::Context;
use crate::release::Component;

/// Reads one component's values, and reports what is wrong with them.
pub struct Reader<'a> {
    pub(super) cx: &'a Context<'a>,
    pub(super) component: Component,
}

impl Reader<'_> {
    pub(super) fn minor(&self) -> u64 {
        self.cx.node.version.minor
    }

    /// `keys` are those below the component's section.
    pub(super) fn refuse(&self, keys: &[&str], message: impl Display) {
        let keys = [&[self.component.section()], keys].concat();
        self.cx.refuse(self.cx.node.fault(&keys, message));
    }

    pub(super) fn warn(&self, keys: &[&str], cause: impl Display, remedy: impl Display) {
        let keys = [&[self.component.section()], keys].concat();
        self.cx.warn(self.cx.node.warning(&keys, cause, remedy));
    }

    pub(super) fn report<T>(&self, keys: &[&str], result: Result<T, Objection>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(Objection::Certain(why)) => self.refuse(keys, why),
            Err(Objection::Likely(why)) => self.warn(keys, why, CHECK_THE_HELP),
        }
        None
    }
}
