//! Works out the kubelet's command line from its unit, its init script or its Windows start script.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::facts::units::{self, DropIns, UnitFile};
use nodebake_core::rootfs::ReadFs;

const UNIT: &str = "kubelet.service";
const INIT_SCRIPT: &str = "/etc/init.d/kubelet";
const TREE_SCRIPTS: [&str; 3] = [
    "/k/StartKubelet.ps1",
    "/k/RestartKubelet.ps1",
    "/nodebake/apply.ps1",
];
const MAX_VALUE: usize = 1 << 20;

pub struct Service {
    pub words: Vec<String>,
    /// The unit and its drop-ins. An init script has none.
    pub unit_files: Vec<PathBuf>,
    pub is_enabled: bool,
}

pub fn linux(fs: &dyn ReadFs) -> Result<Option<Service>> {
    if let UnitFile::Present(unit) = units::find(fs, UNIT)? {
        return systemd(fs, unit.into()).map(Some);
    }
    fs.text(INIT_SCRIPT)?
        .map(|script| sysvinit(fs, &script))
        .transpose()
}

fn systemd(fs: &dyn ReadFs, unit: PathBuf) -> Result<Service> {
    let drop_ins = DropIns::read(fs)?;
    let mut unit_files = vec![unit];
    for (path, _) in drop_ins.of(UNIT) {
        // A masked drop-in only hides others.
        if fs.bytes(path)?.is_some() {
            unit_files.push(path.into());
        }
    }
    let mut variables = Variables::default();
    let mut environment_files = Vec::new();
    let mut command = String::new();
    for file in &unit_files {
        let text = fs.text(file)?.unwrap_or_default();
        for (key, value) in units::assignments(&text) {
            match (key.as_str(), value.as_str()) {
                ("Environment", "") => variables = Variables::default(),
                ("Environment", value) => split(value)
                    .iter()
                    .filter_map(|word| word.split_once('='))
                    .for_each(|(name, value)| variables.set(name, value)),
                ("EnvironmentFile", "") => environment_files.clear(),
                ("EnvironmentFile", path) => {
                    environment_files.push(path.trim_start_matches('-').to_owned())
                }
                ("ExecStart", value) => value
                    .trim_start_matches(['-', '+', '!'])
                    .clone_into(&mut command),
                _ => {}
            }
        }
    }
    // Files win over `Environment=`, wherever they are named.
    for path in environment_files {
        variables.read(&fs.text(path)?.unwrap_or_default());
    }
    let expand = |word: String| match word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
        Some(name) => split(variables.get(name)),
        None => vec![variables.expand(&word)],
    };
    let is_enabled = units::is_enabled(fs, UNIT)?;
    Ok(Service {
        words: split(&command).into_iter().flat_map(expand).collect(),
        unit_files,
        is_enabled,
    })
}

/// Reads the command line of an init script. It takes the flags from `DAEMON_ARGS`, in a file that it sources.
fn sysvinit(fs: &dyn ReadFs, script: &str) -> Result<Service> {
    let mut variables = Variables::default();
    variables.read(script);
    for line in script.lines() {
        if let [verb, path] = split(line).as_slice()
            && [".", "source"].contains(&verb.as_str())
        {
            variables.read(&fs.text(variables.expand(path))?.unwrap_or_default());
        }
    }
    let program = ["kubelet", "DAEMON", "exec"]
        .map(|name| variables.get(name))
        .into_iter()
        .find(|value| value.starts_with('/'));
    let mut words = vec![program.unwrap_or("/usr/local/bin/kubelet").to_owned()];
    words.extend(split(&variables.expand(variables.get("DAEMON_ARGS"))));
    let links = [fs.entries("/etc/rc2.d")?, fs.entries("/etc/rc.d/rc3.d")?].concat();
    let mut names = links.iter().filter_map(|link| link.file_name()?.to_str());
    Ok(Service {
        words,
        unit_files: Vec::new(),
        is_enabled: names.any(|name| name.starts_with('S') && name.ends_with("kubelet")),
    })
}

/// Reads the kubelet's command line on Windows. The `registered` service may start a log runner, or PowerShell with a
/// script. A directory has no registry, and so only scripts.
pub fn windows(fs: &dyn ReadFs, registered: Option<&[String]>) -> Result<Option<Service>> {
    let is_kubelet = |word: &String| word.to_lowercase().ends_with("kubelet.exe");
    let service = |words| {
        Some(Service {
            words,
            unit_files: Vec::new(),
            is_enabled: true,
        })
    };
    let words = registered.unwrap_or_default();
    if words.iter().any(is_kubelet) {
        return Ok(service(
            words
                .iter()
                .skip_while(|word| !is_kubelet(word))
                .cloned()
                .collect(),
        ));
    }
    let named = words
        .iter()
        .filter(|word| word.to_lowercase().ends_with(".ps1"))
        .map(|word| image_path(word));
    for script in named.chain(TREE_SCRIPTS.map(PathBuf::from)) {
        let text = fs.text(script)?.unwrap_or_default();
        // A script may set up other services too, each on a line of its own.
        let own_line = text
            .lines()
            .find(|line| line.contains("kubelet.exe") && line.contains("--"));
        let words = own_line
            .unwrap_or(&text)
            .split(|c: char| c.is_whitespace() || "'\"".contains(c));
        let flags: Vec<_> = words
            .filter(|word| word.starts_with("--"))
            .map(str::to_owned)
            .collect();
        if !flags.is_empty() {
            return Ok(service(
                std::iter::once("/k/kubelet.exe".to_owned())
                    .chain(flags)
                    .collect(),
            ));
        }
    }
    Ok(None)
}

/// Turns a Linux or Windows path into a path inside the image.
pub fn image_path(path: &str) -> PathBuf {
    match path.split_once(':') {
        Some((drive, rest)) if drive.len() == 1 => rest.replace('\\', "/").into(),
        _ => Path::new("/").join(path),
    }
}

fn split(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect())
}

#[derive(Default)]
struct Variables(HashMap<String, String>);

impl Variables {
    fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn read(&mut self, text: &str) {
        for (name, value) in text
            .replace("\\\n", "")
            .lines()
            .filter_map(|line| line.trim().split_once('='))
        {
            let value = value.trim();
            if value.starts_with(['"', '\'']) {
                self.set(name, &split(value).join(" "))
            } else {
                self.set(name, value)
            }
        }
    }

    /// Expands `$NAME`, `${NAME}` and `${NAME:-}`, one level deep.
    fn expand(&self, text: &str) -> String {
        let mut parts = text.split('$');
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = match part.strip_prefix('{').and_then(|part| part.split_once('}')) {
                Some((name, rest)) => (name.split(':').next().unwrap_or(name), rest),
                None => part.split_at(
                    part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                        .unwrap_or(part.len()),
                ),
            };
            if expanded.len() < MAX_VALUE {
                expanded += self.get(name);
            }
            expanded += rest;
        }
        expanded
    }
}
