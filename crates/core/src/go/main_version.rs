//! The version of a program's own module, which most builds set with the linker's flag `-X`.

use std::collections::BTreeMap;

/// The packages in which programs usually keep their own version.
const USUAL_PACKAGES: [&str; 4] = ["main", "common", "version", "cmd"];

/// How likely a variable is to hold the program's own version, with the likeliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likelihood {
    InOwnCommand,
    InUsualPackage,
    Elsewhere,
}

/// Prefers the release that Go `recorded`, and then one from the linker's flags. Nothing else of the
/// flags is kept, as they may hold a secret.
pub fn main_version(module: &str, recorded: Option<String>, linker_flags: &str) -> Option<String> {
    if recorded.as_deref().is_some_and(is_release) {
        return recorded;
    }
    in_flags(module, linker_flags).or(recorded)
}

/// Go makes up a version for a commit that has no tag, with the commit's time in it.
fn is_release(version: &str) -> bool {
    let is_time = |part: &str| part.len() == 14 && part.bytes().all(|byte| byte.is_ascii_digit());
    !version.split(['-', '.']).any(is_time)
}

/// Returns the value of the likeliest variable, unless another is as likely.
fn in_flags(module: &str, linker_flags: &str) -> Option<String> {
    let mut found = BTreeMap::<Likelihood, BTreeMap<&str, &str>>::new();
    for word in linker_flags.split_whitespace() {
        let mut parts = word
            .rsplit('=')
            .map(|part| part.trim_matches(['"', '\'', '\\']));
        let (Some(value), Some(variable)) = (parts.next(), parts.next()) else {
            continue;
        };
        let Some((package, name)) = variable.rsplit_once('.') else {
            continue;
        };
        let is_version = semver::Version::parse(value.trim_start_matches('v')).is_ok();
        if is_version && ["version", "ver"].contains(&name.to_lowercase().as_str()) {
            let alike = found.entry(likelihood(module, package)).or_default();
            alike.insert(variable, value);
        }
    }
    let (_, mut likeliest) = found.pop_first()?;
    let (_, version) = likeliest.pop_first()?;
    likeliest.is_empty().then(|| version.to_owned())
}

fn likelihood(module: &str, package: &str) -> Likelihood {
    let name = package.rsplit('/').next().unwrap_or_default();
    if package.starts_with(&format!("{module}/cmd/")) {
        Likelihood::InOwnCommand
    } else if USUAL_PACKAGES.contains(&name.to_lowercase().as_str()) {
        Likelihood::InUsualPackage
    } else {
        Likelihood::Elsewhere
    }
}
