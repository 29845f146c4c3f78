//! Finds the needs that an image does not meet.

use nodebake_core::facts::Equipment;
use nodebake_core::facts::distributions::{CNI_PLUGINS, Distribution};
use nodebake_core::plan::{MissingRequirement, Remedy};
use nodebake_core::platform::OsFamily;

use super::table::ALSO_IN;
use super::{Duties, NEEDS, Need, SiteSettings, Thing};
use crate::node::provider::Platform;

impl Duties<'_> {
    /// The rows for the programs that are needed only because of the [`SiteSettings`].
    pub fn site_programs(&self) -> impl Iterator<Item = &'static Need> {
        let plain = Self {
            site: SiteSettings::default(),
            ..*self
        };
        let is_added =
            move |need: &&Need| need.nodes.includes(self) && !need.nodes.includes(&plain);
        NEEDS
            .iter()
            .filter(is_added)
            .filter(|need| matches!(need.thing, Thing::Program(_)))
    }

    /// The rows that apply to the node, its platform's included.
    pub(super) fn needs(&self) -> impl Iterator<Item = &'static Need> {
        let of_platform = self
            .provider
            .iter()
            .flat_map(|provider| Platform::of(*provider).needs);
        (NEEDS.iter().chain(of_platform))
            .filter(|need| need.nodes.includes(self) && need.span.contains(self.version))
            .filter(|need| need.is_for(self.arch))
    }

    /// Returns the requirements that are neither in `equipment` nor in a package that `will_come`.
    pub fn lacks(
        &self,
        equipment: &Equipment,
        family: OsFamily,
        will_come: impl Fn(&str) -> bool,
    ) -> Vec<MissingRequirement> {
        let mut lacks = Vec::<MissingRequirement>::new();
        let mut seen = Vec::new();
        for need in self.needs() {
            let comes = need.holders(equipment.distribution).any(&will_come);
            if !comes && !seen.contains(&need.thing) {
                let lack = need.lack(equipment, family);
                lacks.extend(lack.filter(|new| lacks.iter().all(|known| known.what != new.what)));
            }
            seen.push(need.thing);
        }
        lacks
    }
}

impl Need {
    /// Returns the missing requirement and its remedy, or `None` if `equipment` meets this need.
    pub fn lack(&self, equipment: &Equipment, family: OsFamily) -> Option<MissingRequirement> {
        let package_or = |advice| self.remedy(equipment.distribution, family, advice);
        let (what, remedy) = match (self.thing, &equipment.kernel) {
            (Thing::Program(name), _) if equipment.has(name) => return None,
            (Thing::CniPlugins, _) if equipment.cni_bin_dir.is_some() => return None,
            (Thing::CaStore, _) if has_ca_store(equipment) => return None,
            (Thing::CaStore, _) => (
                self.thing.to_string(),
                package_or("install the distribution's ca-certificates"),
            ),
            (Thing::Firmware, _) if equipment.has_firmware => return None,
            // Where the default repositories have no firmware, an image cannot be expected to.
            (Thing::Firmware, _) => (
                self.thing.to_string(),
                Remedy::Package(equipment.distribution?.firmware_package?.into()),
            ),
            (Thing::CgroupV2, _) if !equipment.boots_with_cgroup_v1 => return None,
            (Thing::Program("containerd") | Thing::CniPlugins, _) => {
                (self.thing.to_string(), package_or("set containerd.install"))
            }
            (Thing::Program(name), _) => (
                name.into(),
                package_or("name its package and repository in osPackages"),
            ),
            (Thing::CgroupV2, _) => (
                self.thing.to_string(),
                package_or(
                    "add systemd.unified_cgroup_hierarchy=1 to kernelArgs, or use a newer base",
                ),
            ),
            (Thing::Modules(_), None) => (
                "kernel modules".into(),
                Remedy::Advice(
                    "unless the kernel comes from elsewhere, install linux-image-ARCH, linux-generic or kernel",
                ),
            ),
            (Thing::Modules(names), Some(_)) => missing_modules(names, equipment)?,
        };
        Some(MissingRequirement {
            what,
            effect: self.effect,
            remedy,
            is_vital: self.is_vital,
            is_optional: self.is_optional,
        })
    }

    /// Every package that is known to hold the thing, in any repository.
    pub(super) fn holders(&self, row: Option<&Distribution>) -> impl Iterator<Item = &'static str> {
        let also = ALSO_IN
            .iter()
            .filter(|(thing, _)| *thing == self.thing)
            .flat_map(|(_, packages)| packages.iter().copied());
        let usual = self.packages.into_iter().filter(|name| !name.is_empty());
        usual.chain(self.package(row, None)).chain(also)
    }

    fn package(
        &self,
        row: Option<&Distribution>,
        usual: Option<&'static str>,
    ) -> Option<&'static str> {
        match (row, self.thing) {
            (Some(row), Thing::Program(name)) => row.package(name, usual),
            (Some(row), Thing::CniPlugins) => row.package(CNI_PLUGINS, usual),
            (Some(row), Thing::Firmware) => row.firmware_package,
            _ => usual,
        }
    }

    /// The package that meets this need in the distribution, or the advice if it has no such package.
    fn remedy(&self, row: Option<&Distribution>, family: OsFamily, advice: &'static str) -> Remedy {
        let usual = match family {
            OsFamily::Debian => self.packages[0],
            OsFamily::Redhat => self.packages[1],
            OsFamily::Other => "",
        };
        match self.package(row, Some(usual).filter(|name| !name.is_empty())) {
            Some(name) => Remedy::Package(name.into()),
            None => Remedy::Advice(advice),
        }
    }
}

/// Names those of the modules that the newest kernel lacks, with the remedy.
fn missing_modules(names: &[&str], equipment: &Equipment) -> Option<(String, Remedy)> {
    let kernel = equipment.kernel.as_ref()?;
    let mut missing = names.to_vec();
    missing.retain(|name| !kernel.modules.contains(*name));
    let package = (equipment.distribution).and_then(|row| row.modules_package(&kernel.release));
    let remedy = match package {
        Some(package) => Remedy::Package(package.to_string()),
        None => Remedy::Advice(
            "install a kernel that has them, such as linux-image-ARCH or linux-generic",
        ),
    };
    (!missing.is_empty()).then(|| (format!("the kernel modules {}", missing.join(" ")), remedy))
}

fn has_ca_store(equipment: &Equipment) -> bool {
    equipment.has("update-ca-certificates") || equipment.has("update-ca-trust")
}
