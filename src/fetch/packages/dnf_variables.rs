//! The variables of `.repo` files, with the values that the base's own dnf would give them.

use std::collections::BTreeMap;

use anyhow::Result;
use nodebake_core::facts::distributions::Releasever;
use nodebake_core::platform::Arch;

use super::resolver::PackageResolver;
use super::rpm_database::RpmDatabase;

/// A file in a later folder hides one of the same name in an earlier folder.
const FOLDERS: [&str; 3] = ["/usr/share/dnf5/vars.d", "/etc/yum/vars", "/etc/dnf/vars"];
const MAX_NESTING: usize = 32;

pub fn rpm_arch(arch: Arch) -> &'static str {
    match arch {
        Arch::Amd64 => "x86_64",
        Arch::Arm64 => "aarch64",
    }
}

#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn of_base(resolver: &PackageResolver, database: &RpmDatabase) -> Result<Self> {
        let mut variables = Self::default();
        let arch = rpm_arch(resolver.from.arch);
        variables.set("arch", arch);
        variables.set("basearch", arch);
        variables.set("releasever", &releasever_by_row(resolver));
        for name in ["releasever", "releasever_major", "releasever_minor"] {
            if let Some(version) = database.provided_version(&format!("system-release({name})"))? {
                variables.set(name, &version);
            }
        }
        let base = resolver.from.base;
        for folder in FOLDERS {
            let mut files = base.entries(folder)?;
            files.sort();
            for file in files {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                let text = base.text(&file)?.unwrap_or_default();
                variables.set(&name, text.lines().next().unwrap_or_default());
            }
        }
        Ok(variables)
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn set(&mut self, name: &str, value: &str) {
        if name == "releasever" {
            let (major, minor) = value.split_once('.').unwrap_or((value, ""));
            self.set("releasever_major", major);
            self.set("releasever_minor", minor);
        }
        self.0.insert(name.to_owned(), value.to_owned());
    }

    /// Replaces `$NAME`, `${NAME}`, `${NAME:-DEFAULT}` and `${NAME:+ALTERNATIVE}`. As in dnf, an
    /// unknown name of the first two forms stays as it is written.
    pub fn expand(&self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            let (value, remaining) = self.expression(after).unwrap_or(("$".into(), after));
            expanded.extend([before, &value]);
            rest = remaining;
        }
        expanded + rest
    }

    /// Returns the value of the expression that follows a `$`, and the text after it.
    fn expression<'t>(&self, text: &'t str) -> Option<(String, &'t str)> {
        let Some(braced) = text.strip_prefix('{') else {
            let is_of_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
            let rest = text.trim_start_matches(is_of_name);
            return Some((self.0.get(text.strip_suffix(rest)?)?.clone(), rest));
        };
        let (body, rest) = split_at_closing_brace(braced)?;
        let Some((name, operation)) = body.split_once(':') else {
            return Some((self.0.get(body)?.clone(), rest));
        };
        let value = match (operation.split_at_checked(1)?, self.get(name)) {
            (("-", default), "") => self.expand(default),
            (("-", _), value) => value.to_owned(),
            (("+", _), "") => String::new(),
            (("+", alternative), _) => self.expand(alternative),
            _ => return None,
        };
        Some((value, rest))
    }
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    for (index, letter) in text.char_indices() {
        match letter {
            '}' if depth == 0 => return Some((&text[..index], &text[index + 1..])),
            '}' => depth -= 1,
            '{' if depth < MAX_NESTING => depth += 1,
            '{' | '\n' => return None,
            _ => {}
        }
    }
    None
}

/// The value of `$releasever` for a base whose packages do not state it.
fn releasever_by_row(resolver: &PackageResolver) -> String {
    let installed = resolver.from.installed;
    let snapshot = match installed.row.map(|row| row.releasever) {
        Some(Releasever::Snapshot) => installed.find("system-release"),
        Some(Releasever::Major) | None => None,
    };
    let version = match snapshot {
        Some(package) => package.version.split('-').next(),
        None => installed.release.split('.').next(),
    };
    version.unwrap_or_default().to_owned()
}
