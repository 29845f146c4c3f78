//! Runs the image's own programs: its package manager, and the user's scripts.
//!
//! The appliance has no network. Each run has its own mount and process namespaces, so whatever it
//! leaves running or mounted ends with it. `/run` is in memory, and holds the scripts.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nodebake_core::error::refuse;
use nodebake_core::facts;
use nodebake_core::plan::{Action, Content, HostFile, ImagePath, Plan};
use nodebake_core::rootfs::{self, Changes, Kind, ReadFs};

use super::Appliance;
use super::appliance::{SYSROOT, in_sysroot, quote};
use super::disguise::ENTER;
use super::files::Files;

const ENVIRONMENT: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1";
const PACKAGE_DIR: &str = "/var/tmp/nodebake-packages";
/// Debian's packages ask this program whether they may start a service.
const SERVICE_POLICY: &str = "/usr/sbin/policy-rc.d";
const MACHINE_IDS: [&str; 2] = ["/etc/machine-id", "/var/lib/dbus/machine-id"];
const OUTPUT_LINES: usize = 20;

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
            Self::Rpm => {
                r#"rpm --define "_install_script_path $PATH" --upgrade --replacepkgs --oldpackage "$@""#
            }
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
    Ok(())
}

/// A machine ID file that was empty or missing before a script ran, and must hold no ID afterwards.
struct UnsetId {
    path: PathBuf,
    existed: bool,
}

pub struct Guest<'a> {
    pub appliance: &'a Appliance,
    pub mount_points: &'a [PathBuf],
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

    /// Runs a script inside the image, and returns the end of its output. The message of a failure
    /// starts with `what`.
    pub fn run(&self, what: &str, script: &Content) -> Result<String> {
        let appliance = self.appliance;
        let unset_ids = self.find_unset_machine_ids()?;
        let [run, proc, sys, dev] =
            ["/run", "/proc", "/sys", "/dev"].map(|dir| self.real_path(dir));
        let script_path = self.real_path("/run")?.join("nodebake-script");
        let [run, proc, sys, dev] = [run?, proc?, sys?, dev?].map(|dir| in_sysroot(&dir));
        appliance.sh(&format!(
            "mkdir -p {run} {proc} {sys} {dev} && mount -t tmpfs -o mode=755 tmpfs {run} && mkdir -m 1777 {run}/lock"
        ))?;
        appliance.put(&script_path, script, &drop)?;
        appliance.chmod(0o700, &script_path)?;
        let shell = match appliance.read_piece(&script_path, 0, 4)?.as_slice() {
            [b'#', b'!', ..] | b"\x7fELF" => "",
            _ => "/bin/sh -e",
        };
        let (policy, temporary_policy) = self.service_policy()?;
        let inside = format!(
            "{policy} mount -t proc proc {proc}; mount -t sysfs -o ro sysfs {sys}; mount --rbind /dev {dev}
            {ENTER}; umask 022; env -i {ENVIRONMENT} $disguise chroot {SYSROOT} {shell} {}; exit",
            quote(&script_path)
        );
        let report = appliance.sh(&format!(
            "{{ unshare --mount --pid --fork sh -ec {} </dev/null 2>&1; echo $? >/tmp/status; }} | tail -c 65536 >/tmp/output
            umount {run} && cat /tmp/status && tr -d '\\0' </tmp/output",
            quote(inside)
        ))?;
        let (status, output) = report.split_once('\n').unwrap_or((&report, ""));
        if status != "0" {
            let mut lines: Vec<_> = output.lines().rev().take(OUTPUT_LINES).collect();
            lines.reverse();
            let lines: String = lines.iter().map(|line| format!("\n  | {line}")).collect();
            bail!(
                "{what} failed with exit status {status} inside the image, where there is no network{lines}"
            );
        }
        temporary_policy
            .map(|path| appliance.rm_rf(&path))
            .transpose()?;
        self.clear_new_machine_ids(&unset_ids)?;
        Ok(output.to_owned())
    }

    /// Stops packages from starting services. Returns the commands to run first in the script's
    /// namespace, and a file to remove afterwards.
    fn service_policy(&self) -> Result<(String, Option<PathBuf>)> {
        /// Exit status 101 from policy-rc.d means that the action is forbidden.
        const FORBID: &str = "#!/bin/sh\nexit 101\n";
        let files = self.files();
        let path = self.real_path(SERVICE_POLICY)?;
        if files.stat(&path)?.is_some() {
            let cover = format!(
                "printf %s {} >/tmp/policy; chmod 755 /tmp/policy; mount --bind /tmp/policy {};",
                quote(FORBID),
                in_sysroot(&path)
            );
            return Ok((cover, None));
        }
        if !files.view().exists("/usr/sbin")? {
            return Ok((String::new(), None));
        }
        self.appliance.write_file(&path, FORBID.as_bytes())?;
        self.appliance.chmod(0o755, &path)?;
        Ok((String::new(), Some(path)))
    }

    fn find_unset_machine_ids(&self) -> Result<Vec<UnsetId>> {
        let files = self.files();
        let mut unset = Vec::new();
        for path in MACHINE_IDS {
            let text = files.view().text(path)?;
            if text
                .as_ref()
                .is_none_or(|id| ["", "uninitialized"].contains(&id.trim()))
            {
                unset.push(UnsetId {
                    path: files.view().resolve_parent(path)?,
                    existed: text.is_some(),
                });
            }
        }
        Ok(unset)
    }

    /// Clears the machine IDs that a script has set. The packages of systemd and D-Bus generate an
    /// ID, which every clone would then share.
    fn clear_new_machine_ids(&self, unset: &[UnsetId]) -> Result<()> {
        for UnsetId { path, existed } in unset {
            const ID_LENGTH: u64 = 32;
            let stat = self.files().stat(path)?;
            if stat.is_some_and(|stat| stat.kind == Kind::File && stat.size >= ID_LENGTH) {
                if *existed || path.starts_with("/etc") {
                    self.appliance.truncate(path)?;
                } else {
                    self.appliance.rm(path)?;
                }
            }
        }
        Ok(())
    }

    fn files(&self) -> Files<'_> {
        Files::new(self.appliance, self.mount_points.to_vec())
    }

    fn real_path(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        self.files().view().resolve(path)
    }
}
