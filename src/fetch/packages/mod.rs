//! Chooses the files for packages that are asked for by name, with this machine's apt or dnf.
//!
//! apt and dnf get copies of the base's database and keys, and repository files that nodebake has
//! rewritten from the base's. So no code from the base runs, and the base cannot refer to a file on
//! this machine.

mod apt;
mod apt_sources;
mod choosing;
mod dnf;
mod dnf_repos;
mod dnf_variables;
mod key_file;
mod repositories;
mod resolver;
mod rpm_database;

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::plan::{PackageRequest, PackageSet};
use nodebake_core::platform::OsFamily;

pub use repositories::Repositories;

use super::lock::Pins;
use super::{CacheMode, Fetcher};
use resolver::PackageResolver;

#[derive(Clone)]
pub enum Choice {
    Made(PackageSet),
    /// No choice can be made here. The text gives the cause and the remedy.
    Impossible(String),
}

impl Fetcher<'_> {
    /// Chooses the files for `request`: from the lock file or the bundle if they have it, and
    /// otherwise from the repositories.
    pub fn choose(
        &self,
        request: PackageRequest,
        from: &Repositories,
        mode: CacheMode,
    ) -> Result<Choice> {
        let cache = self.cache(CacheMode::Use)?;
        let known = match mode {
            CacheMode::Update => Vec::new(),
            CacheMode::Use | CacheMode::Check => self.known_sets(&request)?,
        };
        if let Some(set) = known.iter().find(|set| set.request == request) {
            return Ok(Choice::Made(set.clone()));
        }
        let forbidding = match self.options {
            options if options.locked => Some("--locked forbids choosing packages"),
            options if options.is_offline() && request.needs_repositories() => {
                Some("nodebake is offline, and cannot choose packages")
            }
            _ => None,
        };
        let remedy = "run `nodebake fetch --base IMAGE` online, and commit nodebake.lock";
        if let Some(other) = known
            .first()
            .filter(|_| known.iter().all(|set| set.request.base != request.base))
        {
            let lock = self.lock_path();
            let system = &other.request.system;
            let cause = format!(
                "{}: its packages were chosen for another base, a {system} whose installed packages differ from this base's",
                lock.display()
            );
            match forbidding {
                Some(forbidding) => {
                    refuse!("{cause}, and {forbidding}; use that base, or {remedy}")
                }
                None => self
                    .report
                    .notice(&format!("{cause}, so the packages are chosen again")),
            }
        }
        if let Some(forbidding) = forbidding {
            return Ok(Choice::Impossible(format!(
                "{forbidding} that are not in the lock file; {remedy}"
            )));
        }
        let (program, choose): (_, fn(&_) -> _) = match from.family {
            OsFamily::Redhat => ("dnf", dnf::choose),
            OsFamily::Debian | OsFamily::Other => ("apt-get", apt::choose),
        };
        if !resolver::is_installed(program) {
            return Ok(Choice::Impossible(format!(
                "choosing packages needs {program} on this machine; install it or, on a machine that has it, {remedy}"
            )));
        }
        self.report
            .stage(&format!("Choosing packages for {}", request.system));
        let set = choose(&PackageResolver::new(self, &cache, from, &request)?)?;
        Ok(Choice::Made(set))
    }

    /// Returns the packages that the lock file or the bundle records for `request`.
    pub fn locked_set(&self, request: &PackageRequest) -> Result<Option<PackageSet>> {
        let mut known = self.known_sets(request)?.into_iter();
        Ok(known.find(|set| set.request == *request))
    }

    /// Returns the lock file's sets, and the bundle's too if the lock file does not answer
    /// `request`.
    fn known_sets(&self, request: &PackageRequest) -> Result<Vec<PackageSet>> {
        let mut known: Vec<_> = Pins::read(&self.lock_path())?
            .packages
            .into_iter()
            .collect();
        if known.iter().all(|set| set.request != *request) {
            known.extend(self.bundled(&self.cache(CacheMode::Use)?)?.packages);
        }
        Ok(known)
    }

    /// Every set of packages in the lock file.
    pub fn locked_packages(&self, mode: CacheMode) -> Result<Vec<PackageSet>> {
        let sets = match Pins::read(&self.lock_path()) {
            // An update replaces a damaged file.
            Err(_) if mode == CacheMode::Update => Default::default(),
            pins => pins?.packages,
        };
        Ok(sets.into_iter().collect())
    }
}
