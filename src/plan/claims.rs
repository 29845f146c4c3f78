//! Each path has one owner.

use std::collections::HashMap;

use anyhow::Result;

use super::{Action, Entry, ImagePath, Plan};
use crate::error::refuse;
use crate::platform::Os;

impl Plan {
    /// Refuses two claims on one path, and a path below a file or a link.
    pub fn check_claims(&self) -> Result<()> {
        let key = |path: &ImagePath| match self.os {
            Os::Linux => path.to_string(),
            Os::Windows => path.as_str().to_lowercase(),
        };
        let claims = self
            .entries
            .iter()
            .filter_map(|entry| Some((entry.action.claim()?, entry)));
        let mut owners: HashMap<String, &Entry> = HashMap::new();
        for (path, entry) in claims.clone() {
            if let Some(first) = owners.insert(key(path), entry) {
                refuse!(
                    "steps `{0}` and `{1}` both write {path}; choose another path, or leave one step out with --skip-tags {0}",
                    first.step,
                    entry.step
                );
            }
        }
        for (path, entry) in claims {
            for parent in path.ancestors() {
                match owners.get(&key(&parent)) {
                    None
                    | Some(Entry {
                        action: Action::Directory { .. },
                        ..
                    }) => {}
                    Some(owner) => refuse!(
                        "step `{}` writes {path}, but step `{}` makes {parent} something other than a directory; choose another path",
                        entry.step,
                        owner.step
                    ),
                }
            }
        }
        Ok(())
    }
}
