//! What a node wants changed in the packages of its base.

use std::collections::BTreeSet;

use nodebake_core::facts::Facts;
use nodebake_core::facts::modules_package::ModulesPackage;
use nodebake_core::plan::{MissingRequirement, PackageSet};

use crate::spec::OsPackages;

pub struct Wishes {
    /// The packages that the spec names and the base lacks.
    named: BTreeSet<String>,
    /// The packages that hold the node's missing requirements.
    pub required: BTreeSet<String>,
    /// Those of `required` that a bake cannot go on without.
    indispensable: BTreeSet<String>,
    /// The packages that the spec removes and the base has.
    pub remove: BTreeSet<String>,
    upgrade: bool,
    /// The package of further modules for the base's kernel, if the kernel that boots must have it.
    modules: Option<ModulesPackage>,
}

impl Wishes {
    pub fn new(
        settings: &OsPackages,
        names: &BTreeSet<String>,
        lacks: &[MissingRequirement],
        facts: &Facts,
    ) -> Self {
        let installed = &facts.installed;
        // An upgrade must be told of the versions to keep.
        let is_wanted =
            |name: &&String| !installed.has(name) || (settings.upgrade && name.contains('='));
        let packages_of = |is_meant: fn(&MissingRequirement) -> bool| -> BTreeSet<String> {
            let lacks = lacks
                .iter()
                .filter(|lack| settings.required && is_meant(lack));
            let packages = lacks.filter_map(MissingRequirement::package);
            packages
                .filter(|name| !installed.has(name))
                .cloned()
                .collect()
        };
        let required = packages_of(|_| true);
        let kernel = facts.equipment.kernel.as_ref();
        let modules = (installed.row.zip(kernel))
            .and_then(|(row, kernel)| row.modules_package(&kernel.release));
        // apt brings no modules for a new kernel just because the old kernel had them.
        let modules = modules.filter(|package| {
            let name = package.to_string();
            required.contains(&name) || (settings.upgrade && installed.has(&name))
        });
        // If the database cannot be read, the removal must be refused rather than dropped.
        let is_there = |name: &String| installed.gap.is_some() || installed.find(name).is_some();
        let unwanted = settings.remove.iter().map(ToString::to_string);
        Self {
            named: names.iter().filter(is_wanted).cloned().collect(),
            required,
            indispensable: packages_of(|lack| !lack.is_optional),
            remove: unwanted.filter(is_there).collect(),
            upgrade: settings.upgrade,
            modules,
        }
    }

    /// Whether the spec itself asks for a change.
    pub fn is_asked_for(&self) -> bool {
        !self.named.is_empty() || !self.remove.is_empty() || self.upgrade
    }

    /// The name under which a required package stands in the request. With an upgrade, the modules
    /// have no release in their name, because the kernel is not known yet.
    pub fn requested_name(&self, name: &str) -> String {
        match &self.modules {
            Some(modules) if self.upgrade && modules.to_string() == name => modules.stem.to_owned(),
            _ => name.to_owned(),
        }
    }

    /// The name of the kernel's modules in the request, and their package for the base's kernel.
    pub fn modules(&self) -> Option<(String, ModulesPackage)> {
        let modules = self.modules.clone()?;
        Some((self.requested_name(&modules.to_string()), modules))
    }

    pub fn install(&self) -> BTreeSet<String> {
        let required = self.required.iter().map(|name| self.requested_name(name));
        let modules = self.modules().map(|(name, _)| name);
        self.named
            .iter()
            .cloned()
            .chain(required)
            .chain(modules)
            .collect()
    }

    /// The names of the request that may be left out if the repositories cannot supply them.
    pub fn optional(&self) -> BTreeSet<String> {
        let mut names = self.install();
        for name in self.indispensable.iter().chain(&self.named) {
            names.remove(&self.requested_name(name));
        }
        names
    }

    /// Those of `required` that `set` installs.
    pub fn supplied_by(&self, set: &PackageSet) -> BTreeSet<String> {
        let is_supplied = |name: &&String| !set.unavailable.contains(&self.requested_name(name));
        self.required.iter().filter(is_supplied).cloned().collect()
    }
}
