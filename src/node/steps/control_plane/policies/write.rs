//! Writes each policy in turn.

use anyhow::Result;

use super::{Policies, admission, audit, oidc};
use crate::node::steps::{Context, Entries};

impl Policies {
    pub fn write(cx: &Context, out: &mut Entries) -> Result<Self> {
        let mut policies = Self::default();
        for part in [audit::write, oidc::write, admission::write] {
            part(cx, out, &mut policies).or_else(|error| cx.note(error))?;
        }
        Ok(policies)
    }
}
