//! Which of a node's programs read which paths, whichever step writes there.

use std::collections::BTreeMap;

use super::on_change::OnChange;

/// For each file or folder, what must happen when anything at or below it changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readers(BTreeMap<String, OnChange>);

impl Readers {
    pub fn add(&mut self, path: &str, on_change: &OnChange) {
        let entry = self.0.entry(path.trim_end_matches('/').to_owned());
        entry.or_insert(OnChange::NOTHING).add(on_change);
    }

    pub fn extend(&mut self, other: &Self) {
        for (path, on_change) in &other.0 {
            self.add(path, on_change);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &OnChange)> {
        self.0.iter()
    }

    /// Adds to `on_change` what the readers of `path` need.
    pub fn apply(&self, path: &str, on_change: &mut OnChange) {
        let folders = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
        for read in folders.chain([path]) {
            if let Some(needed) = self.0.get(read) {
                on_change.add(needed);
            }
        }
    }
}
