//! Finds the needs that an image does not meet.

use nodebake_core::facts::Equipment;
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

    /// Returns the requirements that are neither in `equipment` nor in a package that `will_come`.
    pub fn lacks(
        &self,
        equipment: &Equipment,
        family: OsFamily,
        will_come: impl Fn(&str) -> bool,
    ) -> Vec<MissingRequirement> {
        let mut lacks = Vec::<MissingRequirement>::new();
        let mut seen = Vec::new();
        let of_platform = self
            .provider
            .iter()
            .flat_map(|provider| Platform::of(*provider).needs);
        for need in (NEEDS.iter().chain(of_platform))
            .filter(|need| need.nodes.includes(self) && need.span.contains(self.version))
        {
            let also = ALSO_IN
                .iter()
                .filter(|(thing, _)| *thing == need.thing)
                .flat_map(|(_, packages)| *packages);
            let comes = need
                .packages
                .iter()
                .chain(also)
                .any(|package| !package.is_empty() && will_come(package));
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
        let package_or = |advice| self.remedy(family, advice);
        let (what, remedy) = match (self.thing, &equipment.kernel) {
            (Thing::Program(name), _) if equipment.has(name) => return None,
            (Thing::CniPlugins, _) if equipment.cni_bin_dir.is_some() => return None,
            (Thing::CaStore, _) if has_ca_store(equipment) => return None,
            (Thing::CaStore, _) => (
                self.thing.to_string(),
                package_or("install the distribution's ca-certificates"),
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
            (Thing::Modules(names), Some(kernel)) => {
                let missing: Vec<_> = names
                    .iter()
                    .copied()
                    .filter(|name| !kernel.modules.contains(*name))
                    .collect();
                let remedy = match package_or(
                    "install a kernel that has them, such as linux-image-ARCH or linux-generic",
                ) {
                    Remedy::Package(name) => Remedy::Package(format!("{name}-{}", kernel.release)),
                    advice => advice,
                };
                if missing.is_empty() {
                    return None;
                }
                (format!("the kernel modules {}", missing.join(" ")), remedy)
            }
        };
        Some(MissingRequirement {
            what,
            effect: self.effect,
            remedy,
            is_vital: self.is_vital,
        })
    }

    /// The package that meets this need in the family, or the advice if there is no such package.
    fn remedy(&self, family: OsFamily, advice: &'static str) -> Remedy {
        let package = match family {
            OsFamily::Debian => self.packages[0],
            OsFamily::Redhat => self.packages[1],
            OsFamily::Other => "",
        };
        match package {
            "" => Remedy::Advice(advice),
            name => Remedy::Package(name.into()),
        }
    }
}

fn has_ca_store(equipment: &Equipment) -> bool {
    equipment.has("update-ca-certificates") || equipment.has("update-ca-trust")
}
