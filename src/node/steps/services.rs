//! The spec's `services`.
//!
//! The links do not depend on the base, since a unit may come with a package that is not installed yet.
//! The base is consulted only to report a setting that would have no effect.

use anyhow::Result;
use nodebake_core::error::Faults;
use nodebake_core::facts::UNIT_DIRS;
use nodebake_core::facts::unit_names::{LOCAL_UNITS, LocalUnit, MASK, Units};
use nodebake_core::plan::{Action, Coverage, Outline, Packages, Plan, Reference};
use nodebake_core::platform::InitSystem;
use nodebake_core::report::Warning;

use super::gate::conditions;
use super::linux::runtime;
use super::when::LINUX;
use super::{Builder, Context, Gate, Step, system_readers};
use crate::node::Node;
use crate::spec::UnitName;

const SERVICES: &str = "services";

/// A package makes its own link below the target that its unit names. If nodebake's link had the
/// same path, then removing the setting would remove the package's link too.
const WANTED_AT_BOOT: &str = "/etc/systemd/system/default.target.wants";

conditions! {
    LISTED: "`services`", |node| node.lists_services();
}

pub const STEPS: &[Step] = &[Step {
    name: SERVICES,
    summary: "Links that start the units of `services.enable` at boot, and mask those of `services.disable`",
    tags: &["site"],
    gate: Gate::when(&[LINUX, LISTED]),
    run: services,
}];

impl Node<'_> {
    pub fn lists_services(&self) -> bool {
        let services = &self.spec.services;
        !services.enable.is_empty() || !services.disable.is_empty()
    }
}

fn services(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    if node.init_system != InitSystem::Systemd {
        let message = "these are systemd units, and the node has sysvinit; use a base that has systemd, or put the rc links in `files`";
        return Err(node.fault(&[SERVICES], message));
    }
    for UnitName(unit) in &node.spec.services.disable {
        disable(cx, out, unit).or_else(|error| cx.note(error))?;
    }
    for UnitName(unit) in &node.spec.services.enable {
        enable(cx, out, unit).or_else(|error| cx.note(error))?;
    }
    let Some(facts) = node.base.known().filter(|_| !may_gain_units(out.outline)) else {
        return Ok(());
    };
    let Some(units) = &facts.installed.units else {
        return Ok(());
    };
    let is_written = |name: &str| definition(out.outline, name).is_some();
    for warning in find_missing(node, units, &is_written, &out.outline.coverage)? {
        cx.warn(warning);
    }
    Ok(())
}

fn enable(cx: &Context, out: &mut Builder, unit: &str) -> Result<()> {
    let fault = |message| Err(cx.node.fault(&[SERVICES, "enable"], message));
    if let Some(step) = masking_step(&out.outline.plan, unit) {
        return fault(match step {
            SERVICES => format!("{unit} is in `disable` too; remove it from one of the lists"),
            _ => format!(
                "step `{step}` masks {unit}; remove the unit from this list, or the setting that turns it off"
            ),
        });
    }
    let written = file_names(unit).find_map(|name| definition(out.outline, &name));
    // systemd goes by the link's name, and finds the unit in whichever of its folders has it.
    let packaged = || {
        format!(
            "/lib/systemd/system/{}",
            template_of(unit).unwrap_or(unit.into())
        )
    };
    let target = written.unwrap_or_else(packaged);
    let path = format!("{WANTED_AT_BOOT}/{unit}");
    if (out.outline.claims()).any(|claim| claim.path.as_str() == path) {
        return Ok(());
    }
    out.on_change(system_readers::restart_of_unit_at(cx, &path))
        .link(path, target)
}

fn disable(cx: &Context, out: &mut Builder, unit: &str) -> Result<()> {
    let fault = |message| Err(cx.node.fault(&[SERVICES, "disable"], message));
    if masking_step(&out.outline.plan, unit).is_some() {
        return Ok(());
    }
    let mut essential = runtime::services(cx).iter().chain(&["kubelet"]);
    if essential.any(|service| unit.strip_suffix(".service") == Some(service)) {
        return fault(format!(
            "the node cannot run pods without {unit}; remove it from this list"
        ));
    }
    let path = format!("{LOCAL_UNITS}/{unit}");
    let wanted = format!(".wants/{unit}");
    let claim = (out.outline.claims())
        .find(|claim| claim.path.as_str() == path || claim.path.as_str().ends_with(&wanted));
    if let Some(claim) = claim {
        return fault(format!(
            "step `{}` writes {}; remove {unit} from this list, or the setting that brings it",
            claim.step, claim.path
        ));
    }
    let facts = cx.node.base.known();
    match facts.and_then(|facts| facts.installed.units.as_ref()?.local(unit)) {
        Some(LocalUnit::Alias(other)) => fault(format!(
            "{unit} is only another name for {other}, which would still start; name {other}"
        )),
        Some(LocalUnit::Definition) => fault(format!(
            "the base defines {unit} in {path}, where a mask would replace it; run `systemctl disable {unit}` in a `run` script"
        )),
        Some(LocalUnit::Mask) | None => out
            .on_change(system_readers::restart_of_unit_at(cx, &path))
            .link(path, MASK),
    }
}

/// Checks the node's `services` against the `units` of the disk that `plan` was written to.
pub fn check_written_units(
    node: &Node,
    plan: &Plan,
    units: &Units,
    coverage: &Coverage,
) -> Result<Vec<Warning>> {
    if !node.is_linux() || !coverage.covers(SERVICES) {
        return Ok(Vec::new());
    }
    let is_written = |name: &str| defining_paths(plan).any(|path| is_unit_file(path, name));
    find_missing(node, units, &is_written, coverage)
}

/// Refuses to enable a unit that would not start, unless a step that was left out may bring it. A
/// unit to disable that is not there does no harm, but its name may be misspelt.
fn find_missing(
    node: &Node,
    units: &Units,
    is_written: &dyn Fn(&str) -> bool,
    coverage: &Coverage,
) -> Result<Vec<Warning>> {
    let is_missing = |unit| !file_names(unit).any(|name| units.has(&name) || is_written(&name));
    let mut faults = Faults::default();
    let mut warnings = Vec::new();
    for UnitName(unit) in &node.spec.services.enable {
        let (cause, remedy) = if is_missing(unit) {
            (
                format!("the image has no unit {unit}"),
                "correct its name, install its package with `osPackages`, or add it to `files`",
            )
        } else if units.local(unit) == Some(&LocalUnit::Mask) && !is_written(unit) {
            (
                format!("the image masks {unit}, so it would not start"),
                "use a base that does not, or unmask it in a `run` script",
            )
        } else {
            continue;
        };
        let keys = [SERVICES, "enable"];
        match coverage {
            Coverage::All => faults.add(&node.fault(&keys, format!("{cause}; {remedy}"))),
            _ => warnings.push(node.warning(&keys, cause, remedy)),
        }
    }
    for UnitName(unit) in &node.spec.services.disable {
        if is_missing(unit) {
            warnings.push(node.warning(
                &[SERVICES, "disable"],
                format!("the image has no unit {unit}"),
                "correct its name, or list it only for the bases that have it",
            ));
        }
    }
    faults.check().map(|()| warnings)
}

/// Whether a package, a script or an archive may bring units, which only the written disk will show.
fn may_gain_units(outline: &Outline) -> bool {
    let names_packages =
        matches!(&outline.packages, Packages::Named { names, .. } if !names.is_empty());
    let unpacks = (outline.unresolved.iter()).any(|file| {
        matches!(
            file.reference,
            Reference::Download {
                is_folder: true,
                ..
            }
        )
    });
    names_packages
        || unpacks
        || !outline.lacks.is_empty()
        || outline.plan.actions().any(Action::runs_guest_code)
}

/// For `getty@tty2.service`, this is `getty@.service`.
fn template_of(unit: &str) -> Option<String> {
    let (prefix, rest) = unit.split_once('@')?;
    let (_, kind) = rest.rsplit_once('.')?;
    Some(format!("{prefix}@.{kind}"))
}

/// The names of the files that can define the unit.
fn file_names(unit: &str) -> impl Iterator<Item = String> {
    [unit.to_owned()].into_iter().chain(template_of(unit))
}

fn is_unit_file(path: &str, name: &str) -> bool {
    let split = path.rsplit_once('/');
    split.is_some_and(|(dir, own)| own == name && UNIT_DIRS.contains(&dir))
}

/// The paths of the Plan's files and links, apart from its masks.
fn defining_paths(plan: &Plan) -> impl Iterator<Item = &str> {
    plan.actions().filter_map(|action| match action {
        Action::Link { target, .. } if target == MASK => None,
        Action::File { path, .. } | Action::Link { path, .. } => Some(path.as_str()),
        _ => None,
    })
}

/// The path at which a step writes the unit file of this name.
fn definition(outline: &Outline, name: &str) -> Option<String> {
    let unresolved = outline.unresolved.iter().map(|file| file.path.as_str());
    let mut paths = defining_paths(&outline.plan).chain(unresolved);
    paths.find(|path| is_unit_file(path, name)).map(Into::into)
}

fn masking_step(plan: &Plan, unit: &str) -> Option<&'static str> {
    let mask = plan.entries.iter().find(|entry| {
        matches!(&entry.action, Action::Link { path, target } if target == MASK && is_unit_file(path.as_str(), unit))
    });
    mask.map(|entry| entry.step)
}
