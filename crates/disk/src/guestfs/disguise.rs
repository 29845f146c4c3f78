//! Hides the appliance from the image's programs, which would record what they learn of it.
//!
//! A kernel's package copies `/proc/cmdline` into its boot entry, and builds an initramfs with only the
//! running machine's drivers. Other programs keep the host name, or build for `uname -r`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::facts::Equipment;
use nodebake_core::report::{Reporter, Warning};
use nodebake_core::rootfs::{KernelArguments, ReadFs, kernel_arguments};

use super::appliance::{Appliance, in_sysroot, quote};

/// The command that a run's namespace needs once the image has its `/proc` and `/run`.
pub const ENTER: &str = ". /tmp/disguise/enter";
/// The appliance's shell expands this to the environment variables that the image's programs must be given.
pub const VARIABLES: &str = "$(cat /tmp/disguise/variables)";

/// The folder of the disguise's files in the appliance, and of their copies in the image's `/run`.
const FILES: &str = "/tmp/disguise";
const COPIES: &str = "/run/nodebake-disguise";
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// A `uname` that prints `$release` in place of the running kernel's release.
const UNAME: &str = r#"
PATH=/usr/bin:/bin
said=$(uname "$@") || exit
case $said in
*"$running"*) said=${said%%"$running"*}$release${said#*"$running"} ;;
esac
printf '%s\n' "$said"
"#;

/// The files that make each initramfs generator include the drivers of every machine.
const INITRAMFS_SETTINGS: [(&str, &str); 2] = [
    ("/etc/dracut.conf.d", "hostonly=no\nhostonly_cmdline=no\n"),
    (
        "/etc/initramfs-tools/conf.d",
        "if [ \"$MODULES\" = dep ]; then MODULES=most; fi\n",
    ),
];
/// Both generators read their files in the order of the names, and the last setting wins.
const INITRAMFS_SETTINGS_NAME: &str = "zzz-nodebake.conf";

pub struct Disguise<'a> {
    appliance: &'a Appliance,
    /// The boot entries as they were before any program ran.
    entries: Vec<KernelArguments>,
    /// The files that the image holds only while its programs run.
    temporary_files: Vec<PathBuf>,
}

impl<'a> Disguise<'a> {
    /// Prepares [`ENTER`] and [`VARIABLES`]. `variable` is one more environment variable for the image's programs.
    pub fn put_on(
        appliance: &'a Appliance,
        fs: &dyn ReadFs,
        variable: Option<&str>,
    ) -> Result<Self> {
        let entries = kernel_arguments(fs)?;
        let release = match Equipment::read(fs)?.kernel {
            Some(kernel) => quote(kernel.release),
            None => "$running".to_owned(),
        };
        let running = appliance.sh("uname -r")?;
        let uname = format!(
            "#!/bin/sh\nrunning={}\nrelease={release}{UNAME}",
            quote(running)
        );
        let files = [
            ("cmdline", command_line(fs, &entries)?),
            ("uname", uname),
            // apt gives the scripts of packages a PATH of its own.
            (
                "apt.conf",
                format!("DPkg::Path \"{COPIES}:{SYSTEM_PATH}\";"),
            ),
            ("enter", entering_commands(fs)?),
            ("variables", variables(variable)),
        ];
        let mut script = format!("set -e; mkdir -p {FILES}; cd {FILES}\n");
        for (name, text) in files {
            script += &format!("printf '%s\\n' {} >{name}\n", quote(text));
        }
        // The image may serve many nodes, so its programs are given no node's name.
        appliance.sh(&format!(
            "{script}chmod -R a+rX .; chmod 755 uname; echo localhost >/proc/sys/kernel/hostname"
        ))?;
        let mut temporary_files = Vec::new();
        for (dir, text) in INITRAMFS_SETTINGS {
            if fs.leads_to_directory(Path::new(dir)) {
                let path = fs.resolve(dir)?.join(INITRAMFS_SETTINGS_NAME);
                appliance.write_file(&path, text.as_bytes())?;
                temporary_files.push(path);
            }
        }
        Ok(Self {
            appliance,
            entries,
            temporary_files,
        })
    }

    /// Removes the temporary files, and looks for what the boot entries have taken from the appliance.
    pub fn take_off(self, fs: &dyn ReadFs, report: &dyn Reporter) -> Result<()> {
        for path in &self.temporary_files {
            self.appliance.rm_rf(path)?;
        }
        let is_new = |word: &&String| !self.entries.iter().any(|old| old.words.contains(word));
        for KernelArguments { file, words } in kernel_arguments(fs)? {
            for word in words.iter().filter(is_new) {
                if is_generated_machine_id(word, &file) {
                    let path = in_sysroot(&fs.resolve(&file)?);
                    self.appliance.sh(&format!("sed -i 's/ {word}//' {path}"))?;
                } else if word.starts_with("root=/dev/sd") {
                    report.warn(Warning::new(
                        file.display(),
                        format!("a package or a script wrote {word}, which is the root's name during the bake, and may not be its name on a node"),
                        "have the boot loader name the root by its UUID, as GRUB does without GRUB_DISABLE_LINUX_UUID",
                    ));
                }
            }
        }
        Ok(())
    }
}

/// The arguments that the image's own kernel would have been started with.
fn command_line(fs: &dyn ReadFs, entries: &[KernelArguments]) -> Result<String> {
    let names_root =
        |entry: &&KernelArguments| entry.words.iter().any(|word| word.starts_with("root="));
    if let Some(entry) = entries.iter().find(names_root) {
        return Ok(entry.words.join(" "));
    }
    let mut words = entries
        .first()
        .map_or_else(Vec::new, |entry| entry.words.clone());
    let fstab = fs.text("/etc/fstab")?.unwrap_or_default();
    let root = fstab.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        let source = fields.next().filter(|source| !source.starts_with('#'))?;
        (fields.next()? == "/").then(|| source.replace('"', ""))
    });
    words.extend(root.map(|source| format!("root={source}")));
    Ok(words.join(" "))
}

/// The text behind [`ENTER`].
fn entering_commands(fs: &dyn ReadFs) -> Result<String> {
    let command_line = in_sysroot(&fs.resolve("/proc")?.join("cmdline"));
    let copies = in_sysroot(&fs.resolve("/run")?.join(COPIES.trim_start_matches("/run/")));
    Ok(format!(
        "mount --bind {FILES}/cmdline {command_line}\ncp -aT {FILES} {copies}"
    ))
}

/// The words behind [`VARIABLES`].
fn variables(further: Option<&str>) -> String {
    let variables = [
        &format!("PATH={COPIES}:/usr/local/sbin:/usr/local/bin:{SYSTEM_PATH}"),
        &format!("APT_CONFIG={COPIES}/apt.conf"),
        // GRUB would otherwise add the appliance's own disk to the image's boot menu.
        "GRUB_DISABLE_OS_PROBER=true",
        further.unwrap_or_default(),
    ];
    variables.join(" ")
}

/// Whether `word` sets the machine ID that kernel-install made up to name the entry in `file`. Every
/// clone would have that ID.
fn is_generated_machine_id(word: &str, file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    word.strip_prefix("systemd.machine_id=").is_some_and(|id| {
        id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) && name.starts_with(id)
    })
}
