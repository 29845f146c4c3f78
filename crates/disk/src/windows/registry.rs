//! The registry values that stand for a Plan's services, firewall rules and PATH.

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::plan::Plan;
use nodebake_core::plan::windows::{Action, MAX_REGISTRY_TEXT, SOFTWARE, Service, Value, words};
use nodebake_core::rootfs::Finding;

use super::hive::{Data, Hive};

pub const ENVIRONMENT: &str = r"Control\Session Manager\Environment";
const FIREWALL: &str = r"Services\SharedAccess\Parameters\FirewallPolicy\FirewallRules";

/// A value that the hive does not have yet.
pub struct Edit {
    root: &'static str,
    key: String,
    name: &'static str,
    value: Value,
    is_missing: bool,
}

impl Edit {
    pub fn difference(&self) -> Finding {
        let name = if self.name.is_empty() {
            "(default)"
        } else {
            self.name
        };
        let state = if self.is_missing {
            "is missing"
        } else {
            "differs"
        };
        Finding {
            difference: Vec::new(),
            subject: format!(r"HKLM\{}\{}\{name}", self.root, self.key),
            problem: format!("{state}; it should be {}", self.value),
        }
    }

    pub fn make(&self, hive: &Hive) -> Result<()> {
        // A service's command line was checked when it was planned, so this can only be the PATH.
        if matches!(&self.value, Value::ExpandString(text) if text.encode_utf16().count() > MAX_REGISTRY_TEXT)
        {
            refuse!(
                "the base's {} would exceed the limit of {MAX_REGISTRY_TEXT} characters; shorten it in the base",
                self.name
            );
        }
        hive.set(&self.key, self.name, &Data::from(&self.value))
    }
}

/// Returns the edits that the hive SYSTEM needs. Values that are already right are left out,
/// because each edit makes the hive grow.
pub fn edits(hive: &Hive, control_set: &str, plan: &Plan) -> Result<Vec<Edit>> {
    let mut keys = Vec::new();
    let mut directories = Vec::new();
    for action in plan.windows_actions() {
        match action {
            Action::Service(service) => keys.push((
                format!(r"Services\{}", service.name),
                service_values(service),
            )),
            Action::FirewallRule { name, port } => {
                // [MS-GPFAS] 2.2.2.19. With no profile named, the rule holds in all of them.
                let rule = format!(
                    "v2.10|Action=Allow|Active=TRUE|Dir=In|Protocol=6|LPort={port}|Name={name}|"
                );
                keys.push((FIREWALL.into(), vec![(*name, Value::String(rule))]));
            }
            Action::Registry { key, values, .. } if !key.starts_with(SOFTWARE) => {
                keys.push((key.clone(), values.clone()))
            }
            Action::SearchPath { directory } => directories.push(directory.as_str()),
            _ => {}
        }
    }
    let path = hive.text(&format!(r"{control_set}\{ENVIRONMENT}"), "Path")?;
    if let Some(path) = extended(&path.unwrap_or_default(), &directories) {
        keys.push((
            ENVIRONMENT.into(),
            vec![("Path", Value::ExpandString(path))],
        ));
    }
    let keys = keys
        .into_iter()
        .map(|(key, values)| (format!(r"{control_set}\{key}"), values));
    differing(hive, "SYSTEM", keys)
}

/// Like [`edits`], for the hive `SOFTWARE`.
pub fn software_edits(hive: &Hive, plan: &Plan) -> Result<Vec<Edit>> {
    let keys = plan.windows_actions().filter_map(|action| match action {
        Action::Registry { key, values, .. } => {
            Some((key.strip_prefix(SOFTWARE)?.to_owned(), values.clone()))
        }
        _ => None,
    });
    differing(hive, "SOFTWARE", keys)
}

fn differing(
    hive: &Hive,
    root: &'static str,
    keys: impl Iterator<Item = (String, Vec<(&'static str, Value)>)>,
) -> Result<Vec<Edit>> {
    let mut edits = Vec::new();
    for (key, values) in keys {
        for (name, value) in values {
            let found = hive.get(&key, name)?;
            if found != Some(Data::from(&value)) {
                let key = key.clone();
                let is_missing = found.is_none();
                edits.push(Edit {
                    root,
                    key,
                    name,
                    value,
                    is_missing,
                });
            }
        }
    }
    Ok(edits)
}

/// Returns the keys to delete.
pub fn deletions(control_set: &str, plan: &Plan) -> Vec<String> {
    let key = |action: &Action| match action {
        Action::RemoveService { name } => Some(format!(r"{control_set}\Services\{name}")),
        _ => None,
    };
    plan.windows_actions().filter_map(key).collect()
}

/// Returns the command that a service runs. For a service under nssm, this is the command that nssm
/// runs.
pub fn command(hive: &Hive, control_set: &str, name: &str) -> Result<Option<Vec<String>>> {
    let key = format!(r"{control_set}\Services\{name}");
    let own = hive.text(&key, "ImagePath")?.as_deref().map(words);
    let program = own.iter().flatten().next();
    if !program.is_some_and(|program| program.to_lowercase().ends_with("nssm.exe")) {
        return Ok(own);
    }
    let key = format!(r"{key}\Parameters");
    let arguments = words(&hive.text(&key, "AppParameters")?.unwrap_or_default());
    let program = hive.text(&key, "Application")?;
    Ok(program.map(|program| [vec![program], arguments].concat()))
}

fn service_values(service: &Service) -> Vec<(&'static str, Value)> {
    const OWN_PROCESS: u32 = 0x10;
    const AUTOMATIC: u32 = 2;
    const LOG_AND_GO_ON: u32 = 1;
    const RESTART: u32 = 1;
    // A SERVICE_FAILURE_ACTIONS with one action, at offset 20, which Windows repeats at each failure.
    let on_failure = [
        Service::RESET_SECONDS,
        0,
        0,
        1,
        20,
        RESTART,
        Service::RESTART_DELAY_MS,
    ];
    let on_failure = on_failure.map(u32::to_le_bytes).concat();
    let mut values = vec![
        ("Type", Value::DWord(OWN_PROCESS)),
        ("Start", Value::DWord(AUTOMATIC)),
        ("ErrorControl", Value::DWord(LOG_AND_GO_ON)),
        (
            "ImagePath",
            Value::ExpandString(service.command_line.clone()),
        ),
        ("DisplayName", Value::String(service.name.into())),
        ("ObjectName", Value::String("LocalSystem".into())),
        ("FailureActions", Value::Binary(on_failure)),
        ("FailureActionsOnNonCrashFailures", Value::DWord(1)),
    ];
    if !service.depends_on.is_empty() {
        let names = service.depends_on.iter().map(ToString::to_string);
        values.push(("DependOnService", Value::MultiString(names.collect())));
    }
    values
}

/// Returns `path` with the missing `directories` appended, or `None` if none is missing.
fn extended(path: &str, directories: &[&str]) -> Option<String> {
    let has = |directory: &str| {
        let mut entries = path
            .split(';')
            .map(|entry| entry.trim_matches('"').trim_end_matches('\\'));
        entries.any(|entry| entry.eq_ignore_ascii_case(directory))
    };
    let missing: Vec<_> = directories
        .iter()
        .copied()
        .filter(|directory| !has(directory))
        .collect();
    let joined = format!("{};{}", path.trim_end_matches(';'), missing.join(";"));
    (!missing.is_empty()).then(|| joined.trim_start_matches(';').to_owned())
}

#[cfg(test)]
mod tests {
    use super::extended;

    #[test]
    fn only_missing_directories_are_appended_to_the_path() {
        let wanted = [r"C:\k", r"C:\a b"];
        assert_eq!(extended("", &wanted).unwrap(), r"C:\k;C:\a b");
        assert_eq!(
            extended(r"%X%;c:\K\;", &wanted).unwrap(),
            r"%X%;c:\K\;C:\a b"
        );
        assert_eq!(extended(r"C:\kx", &wanted[..1]).unwrap(), r"C:\kx;C:\k");
        assert_eq!(extended(r#""C:\a b\";C:\k"#, &wanted), None);
    }
}
