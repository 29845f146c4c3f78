//! A component's flags.

use std::collections::BTreeMap;

use crate::release;

/// The values of each flag, by its name without dashes. A flag with several values is repeated.
#[derive(Clone, Default)]
pub struct Args(BTreeMap<String, Vec<String>>);

impl Args {
    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.0.insert(name.to_owned(), vec![value.to_string()]);
        self
    }

    pub fn set_if(&mut self, wanted: bool, name: &str, value: impl ToString) -> &mut Self {
        if wanted { self.set(name, value) } else { self }
    }

    pub fn set_feature_gates(&mut self, gates: &BTreeMap<String, bool>) -> &mut Self {
        self.set_list(
            "feature-gates",
            gates.iter().map(|(name, on)| format!("{name}={on}")),
        )
    }

    /// Sets the flag to the items with commas between them. With no items, the flag is left out.
    pub fn set_list(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = impl ToString>,
    ) -> &mut Self {
        let list = joined(items);
        self.set_if(!list.is_empty(), name, list)
    }

    /// Repeats the flag for each value.
    pub fn set_all(&mut self, name: &str, values: &[impl ToString]) {
        (self.0).insert(
            name.to_owned(),
            values.iter().map(ToString::to_string).collect(),
        );
    }

    /// Adds items to a flag that takes a list. An item replaces an existing item of the same name, and `-NAME`
    /// only removes that item.
    pub fn add_items<'a>(&mut self, name: &str, items: impl IntoIterator<Item = &'a str>) {
        let mut all = self.items(name);
        for item in items.into_iter().filter(|item| !item.is_empty()) {
            // A taint is told from another by its key and its effect.
            let identity = |item: &'_ str| {
                let (pair, effect) = item.split_once(':').unwrap_or((item, ""));
                (
                    pair.split('=').next().unwrap_or_default().to_owned(),
                    effect.to_owned(),
                )
            };
            let (key, effect) = identity(item.trim_start_matches('-'));
            all.retain(|old| {
                let (old_key, old_effect) = identity(old);
                old_key != key || (!effect.is_empty() && old_effect != effect)
            });
            all.extend((!item.starts_with('-')).then(|| item.to_owned()));
        }
        self.remove(name);
        self.set_list(name, all);
    }

    /// Adds the flags of `more`. Its admission plugins are added to the list, and its other flags
    /// replace those of the same name.
    pub fn with(mut self, more: &Self) -> Self {
        for (name, values) in &more.0 {
            match name.as_str() {
                "enable-admission-plugins" => {
                    self.add_items(name, values.iter().flat_map(|value| value.split(',')))
                }
                _ => self.set_all(name, values),
            }
        }
        self
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| keeps(name));
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The value that the component would use.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str)
    }

    /// The items of a flag that takes a list.
    pub fn items(&self, name: &str) -> Vec<String> {
        let items = self
            .0
            .get(name)
            .into_iter()
            .flatten()
            .flat_map(|value| value.split(','));
        items
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Removes one flag, and returns it as command-line words.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        Self(self.0.remove_entry(name).into_iter().collect()).words()
    }

    /// Returns each flag as `--name=value`, so that an empty value survives.
    pub fn words(&self) -> Vec<String> {
        self.0
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}")))
            .collect()
    }
}

/// Joins the items with commas, which is how flags take lists.
pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(",")
}

/// Whether one of `patterns` is `name`. A pattern that ends in `*` stands for any name with that start.
pub fn matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| release::names(pattern, name))
}
