//! Runs the image's own programs: its package manager, and the user's scripts and playbooks.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nodebake_core::error::refuse;
use nodebake_core::facts::{self, Equipment};
use nodebake_core::plan::{Action, Content, HostFile, ImagePath, Plan, Program, Script};
use nodebake_core::publish;
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{self, Changes, ReadFs};

use super::Appliance;
use super::appliance::{in_sysroot, quote};
use super::chroot::{Chroot, Surroundings};
use super::files::Files;
use super::output::{Output, SecretLines};
use super::{ansible, with_files};

const PACKAGE_DIR: &str = "/var/tmp/nodebake-packages";
const SCRIPT_PATH: &str = "/run/nodebake-script";
/// A script with the network reaches it as nodebake's own downloads do.
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "no_proxy"];
/// What programs print when the appliance's memory runs out.
const NO_MEMORY_SIGNS: [&str; 3] = [
    "Cannot allocate memory",
    "No space left on device",
    "Killed",
];

/// apt, unlike dpkg, orders packages that pre-depend on one another. It is given no sources.
const INSTALL_DEBS: &str = r#"if command -v apt-get >/dev/null; then
    apt-get install --yes --quiet --no-install-recommends --no-remove --allow-downgrades --allow-change-held-packages \
        -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=/dev/null -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= \
        -o APT::Sandbox::User=root -o Dpkg::Use-Pty=0 \
        -o Dpkg::Options::=--force-confold -o Dpkg::Options::=--force-unsafe-io "$@"
else
    dpkg --install --force-confold --force-unsafe-io "$@"
fi"#;

#[derive(Clone, Copy, PartialEq)]
enum Packaging {
    Deb,
    Rpm,
}

impl Packaging {
    fn of(file: &HostFile) -> Result<Self> {
        let mut magic = Vec::new();
        file.open()?.take(8).read_to_end(&mut magic)?;
        match magic.as_slice() {
            b"!<arch>\n" => Ok(Self::Deb),
            [0xed, 0xab, 0xee, 0xdb, ..] => Ok(Self::Rpm),
            _ => refuse!(
                "{} is neither a .deb nor an .rpm package",
                file.path.display()
            ),
        }
    }

    fn program(self) -> &'static str {
        match self {
            Self::Deb => "dpkg",
            Self::Rpm => "rpm",
        }
    }

    /// The extension of a package file. apt treats an argument as a file only if it ends in `.deb`.
    fn extension(self) -> &'static str {
        match self {
            Self::Deb => "deb",
            Self::Rpm => "rpm",
        }
    }

    /// Returns a script that prints the KiB that each package takes once it is installed.
    fn measure(self) -> &'static str {
        match self {
            Self::Deb => r#"for it; do dpkg-deb --field "$it" Installed-Size; done"#,
            Self::Rpm => {
                r#"for it in $(rpm -qp --qf '%{LONGSIZE} ' "$@"); do echo $((it / 1024)); done"#
            }
        }
    }

    fn install(self) -> &'static str {
        match self {
            Self::Deb => INSTALL_DEBS,
            Self::Rpm => super::package_scripts::INSTALL_RPMS,
        }
    }
}

/// Refuses packages and scripts that cannot run in this base, on this machine.
pub fn check(fs: &dyn ReadFs, plan: &Plan) -> Result<()> {
    if !plan.actions().any(Action::runs_guest_code) {
        return Ok(());
    }
    super::emulator::check(fs)?;
    if !fs.exists("/bin/sh")? {
        refuse!("packages and scripts need /bin/sh, and the base has none; leave them out");
    }
    for action in plan
        .actions()
        .filter(|action| matches!(action, Action::Packages(_)))
    {
        for file in action.host_files() {
            let program = Packaging::of(file)?.program();
            if !facts::linux::has_program(fs, program)? {
                refuse!(
                    "{} needs {program} to install it, and the base has none; use a package for the base's own distribution",
                    file.path.display()
                );
            }
        }
    }
    check_playbooks(fs, plan)
}

/// Refuses a playbook that cannot run. Python is looked for here only if nothing before the
/// playbook could bring one.
fn check_playbooks(fs: &dyn ReadFs, plan: &Plan) -> Result<()> {
    let mut may_gain_python = plan.actions().any(|action| match action {
        Action::Packages(files) => !files.is_empty(),
        action => (action.claim()).is_some_and(|path| path.as_str().contains("python")),
    });
    for action in plan.actions() {
        let Action::Run { script, .. } = action else {
            continue;
        };
        if let Some(playbook) = script.playbook() {
            ansible::check_host(script)?;
            if !may_gain_python {
                ansible::python(fs, script, playbook)?;
            }
        }
        may_gain_python = true;
    }
    Ok(())
}

pub struct Guest<'a> {
    pub appliance: &'a Appliance,
    pub mount_points: &'a [PathBuf],
    pub secrets: SecretLines,
    pub report: &'a dyn Reporter,
}

impl Guest<'_> {
    pub fn install(&self, packages: &[HostFile]) -> Result<()> {
        for packaging in [Packaging::Deb, Packaging::Rpm] {
            let mut files = Vec::new();
            for file in packages {
                files.extend((Packaging::of(file)? == packaging).then(|| file.clone()));
            }
            if files.is_empty() {
                continue;
            }
            let arguments = self.copy_in(&files, packaging.extension())?;
            let run = |commands| {
                let script = Content::Bytes(format!("{arguments}\n{commands}\n").into());
                self.run("installing the packages", &script)
            };
            let sizes = run(packaging.measure())?;
            let kibibytes = sizes
                .lines()
                .filter_map(|line| line.trim().parse::<u32>().ok());
            let unpacked = (
                ImagePath::new("/usr")?,
                kibibytes.map(u64::from).sum::<u64>() << 10,
            );
            rootfs::check_space(&self.files(), &Changes::default(), &[unpacked])?;
            run(packaging.install())?;
        }
        self.appliance.rm_rf(&self.real_path(PACKAGE_DIR)?)
    }

    /// Runs a script that is given `inputs` as its arguments.
    pub fn prepare(&self, what: &str, script: &str, inputs: &[HostFile]) -> Result<()> {
        // A container runtime mounts layers to unpack them.
        self.appliance.sh("modprobe overlay; true")?;
        let script = format!("{}\n{script}", self.copy_in(inputs, "input")?);
        self.run(&what.to_lowercase(), &Content::Bytes(script.into()))?;
        self.appliance.rm_rf(&self.real_path(PACKAGE_DIR)?)
    }

    /// Copies files into the image, and returns the command that makes them a script's arguments.
    fn copy_in(&self, files: &[HostFile], extension: &str) -> Result<String> {
        let dir = self.real_path(PACKAGE_DIR)?;
        let mut arguments = String::from("set --");
        let copies = (
            ImagePath::new(PACKAGE_DIR)?,
            files.iter().map(|file| file.size).sum(),
        );
        rootfs::check_space(&self.files(), &Changes::default(), &[copies])?;
        self.appliance
            .sh(&format!("mkdir -p {}", in_sysroot(&dir)))?;
        for (index, file) in files.iter().enumerate() {
            let name = file.path.file_stem().unwrap_or_default().to_string_lossy();
            let path = dir.join(format!("{index}-{name}.{extension}"));
            self.appliance
                .put(&path, &Content::Host(file.clone()), &drop)?;
            arguments += &format!(" {}", quote(path));
        }
        Ok(arguments)
    }

    /// Runs one of nodebake's own scripts inside the image, and returns the end of its output. The
    /// message of a failure starts with `what`.
    pub fn run(&self, what: &str, script: &Content) -> Result<String> {
        let mut output = self.output(what.to_owned());
        let status = Chroot::with(self.appliance, Surroundings::default(), |chroot| {
            run_text(chroot, script, &mut output)
        })?;
        if status != 0 {
            let ending = failure_ending(false, &output);
            bail!("{what} failed with exit status {status} {ending}");
        }
        Ok(output.lines().flat_map(|line| [line, "\n"]).collect())
    }

    /// Runs one of the user's scripts or playbooks.
    pub fn run_script(&self, name: &str, script: &Script) -> Result<()> {
        let variables = self.variables(script)?;
        let host_name = self.files().view().text("/etc/hostname")?;
        let host_name = host_name.and_then(|text| Some(text.split_whitespace().next()?.to_owned()));
        let surroundings = Surroundings {
            variables: variables.clone(),
            working_dir: (!script.with.is_empty()).then_some(with_files::DIR),
            host_name: Some(host_name.unwrap_or_else(|| "localhost".to_owned())),
            has_network: script.has_network,
        };
        let mut output = self.output(format!("running {name}"));
        let failure = Chroot::with(self.appliance, surroundings, |chroot| {
            if !script.with.is_empty() {
                with_files::bring(chroot, script, self.report)?;
            }
            Ok(match &script.program {
                Program::Text(text) => {
                    let status = run_text(chroot, &text.content, &mut output)?;
                    (status != 0).then(|| format!("failed with exit status {status}"))
                }
                Program::Ansible(playbook) => {
                    let report = self.report;
                    let has_succeeded =
                        ansible::run(chroot, script, playbook, &variables, &mut output, report)?;
                    (!has_succeeded).then(|| "failed".to_owned())
                }
            })
        })?;
        if let Some(failure) = failure {
            let ending = failure_ending(script.has_network, &output);
            bail!("{}: {name} {failure} {ending}", script.place);
        }
        Ok(())
    }

    /// The Plan's variables, and those that are known only now.
    fn variables(&self, script: &Script) -> Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        let mut set = |name: &str, value: String| variables.insert(name.to_owned(), value);
        for (name, value) in &script.variables {
            set(name, value.clone());
        }
        let kernel = Equipment::read(&self.files())?.kernel;
        set(
            Script::KERNEL,
            kernel.map(|kernel| kernel.release).unwrap_or_default(),
        );
        if !script.with.is_empty() {
            set(Script::WITH, with_files::DIR.to_owned());
        }
        if let Some(seconds) = publish::source_date()? {
            set("SOURCE_DATE_EPOCH", seconds.to_string());
        }
        if script.playbook().is_some() {
            for (name, value) in ansible::VARIABLES {
                set(name, value.to_owned());
            }
        }
        if script.has_network {
            let spellings = PROXY_VARIABLES.map(|name| [name.to_owned(), name.to_uppercase()]);
            for name in spellings.as_flattened() {
                if let Ok(value) = std::env::var(name) {
                    set(name, value);
                }
            }
        }
        Ok(variables)
    }

    fn output(&self, activity: String) -> Output<'_> {
        let is_verbose = self.appliance.options.is_verbose;
        Output::new(activity, &self.secrets, self.report, is_verbose)
    }

    fn files(&self) -> Files<'_> {
        Files::new(self.appliance, self.mount_points.to_vec())
    }

    fn real_path(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        self.files().view().resolve(path)
    }
}

/// Runs a script, and returns its exit status.
fn run_text(chroot: &Chroot, script: &Content, output: &mut Output) -> Result<i32> {
    let appliance = chroot.appliance;
    let path = chroot.real_path(SCRIPT_PATH)?;
    appliance.put(&path, script, &drop)?;
    appliance.chmod(0o700, &path)?;
    let shell = match appliance.read_piece(&path, 0, 4)?.as_slice() {
        [b'#', b'!', ..] | b"\x7fELF" => "",
        _ => "/bin/sh -e",
    };
    chroot.run(&format!("exec {shell} {}", quote(&path)), output)
}

/// The end of the message about a program that failed, with the end of its output.
fn failure_ending(has_network: bool, output: &Output) -> String {
    let network = if has_network {
        ""
    } else {
        ", where there is no network"
    };
    let end = output.quoted_end();
    let remedy = if NO_MEMORY_SIGNS.iter().any(|sign| end.contains(sign)) {
        "\n  If it ran out of room, raise --size for the disk, or --appliance-memory for the memory and /run"
    } else {
        ""
    };
    format!("inside the image{network}{end}{remedy}")
}
