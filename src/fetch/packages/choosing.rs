//! Answers a request in the same steps, whether apt or dnf does the work.

use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::facts::modules_package::ModulesPackage;
use nodebake_core::plan::{PackageFile, PackageSet};

use super::resolver::PackageResolver;

/// This machine's apt or dnf, with its repositories read.
pub trait Manager {
    /// Returns the files that install `names`, and that upgrade the base if the request says so.
    fn files_for(&self, names: &BTreeSet<String>) -> Result<Vec<PackageFile>>;

    /// Whether the repositories have the package, in a version that fits the base.
    fn can_install(&self, name: &str) -> Result<bool>;
}

/// Completes the answer to a request, once the packages to remove are known to be `removed` and are
/// out of the copy of the base's database. `open` is called only if anything is to be installed.
pub fn answer<M: Manager>(
    resolver: &PackageResolver,
    removed: BTreeSet<String>,
    open: impl FnOnce() -> Result<M>,
) -> Result<PackageSet> {
    let mut set = PackageSet {
        request: resolver.request.clone(),
        files: Vec::new(),
        removed,
        unavailable: BTreeSet::new(),
    };
    resolver.report_dependents(&set.removed);
    if resolver.request.needs_repositories() {
        let mut choosing = Choosing {
            resolver,
            manager: open()?,
            unavailable: BTreeSet::new(),
        };
        set.files = choosing.files()?;
        set.files.sort();
        set.unavailable = choosing.unavailable;
    }
    Ok(set)
}

struct Choosing<'a, M> {
    resolver: &'a PackageResolver<'a>,
    manager: M,
    /// The optional names of the request that have been given up.
    unavailable: BTreeSet<String>,
}

impl<M: Manager> Choosing<'_, M> {
    /// Chooses once to learn which kernel will boot, and again if that kernel's modules were not
    /// part of the first choice.
    fn files(&mut self) -> Result<Vec<PackageFile>> {
        let resolver = self.resolver;
        let Some((requested, of_base)) = &resolver.from.modules else {
            return self.files_with(None);
        };
        let guess = (!resolver.request.upgrade).then_some(of_base);
        let files = self.files_with(guess)?;
        let kernels =
            (files.iter()).filter_map(|file| of_base.for_kernel_in(&file.name, &file.version));
        let newest = kernels.fold(of_base.clone(), |newest, kernel| {
            std::cmp::max_by_key(kernel, newest, ModulesPackage::numbers)
        });
        if guess == Some(&newest) {
            return Ok(files);
        }
        self.unavailable.remove(requested);
        self.files_with(Some(&newest))
    }

    /// Chooses with this package for the kernel's modules. If that fails, it chooses again without
    /// the optional packages that cannot be installed.
    fn files_with(&mut self, modules: Option<&ModulesPackage>) -> Result<Vec<PackageFile>> {
        let failure = match self.manager.files_for(&self.names(modules)) {
            Ok(files) => return Ok(files),
            Err(failure) => failure,
        };
        let given_up = self.unavailable.len();
        let resolver = self.resolver;
        for requested in &resolver.from.optional {
            if let Some(name) = self.real_name(requested, modules)
                && !self.manager.can_install(&name)?
            {
                self.unavailable.insert(requested.clone());
            }
        }
        if self.unavailable.len() == given_up {
            return Err(failure);
        }
        self.manager.files_for(&self.names(modules))
    }

    fn names(&self, modules: Option<&ModulesPackage>) -> BTreeSet<String> {
        let requested = self.resolver.names_and_holds();
        requested
            .filter_map(|name| self.real_name(&name, modules))
            .collect()
    }

    /// What the package manager is asked for in place of `requested`, if anything.
    fn real_name(&self, requested: &str, modules: Option<&ModulesPackage>) -> Option<String> {
        match &self.resolver.from.modules {
            _ if self.unavailable.contains(requested) => None,
            Some((name, _)) if name == requested => modules.map(ToString::to_string),
            _ => Some(requested.to_owned()),
        }
    }
}
