//! Reads the arguments that a system's boot loader gives to its kernels.

use std::path::PathBuf;

use anyhow::Result;

use super::{ReadFs, boot};

/// The files in which GRUB keeps variables, such as Enterprise Linux 8's `kernelopts`.
const GRUB_VARIABLES: [&str; 2] = ["/boot/grub2/grubenv", "/boot/grub/grubenv"];

/// The kernel's arguments in one entry of the boot loader.
#[derive(Debug)]
pub struct KernelArguments {
    pub file: PathBuf,
    pub words: Vec<String>,
}

/// Returns the arguments of every entry, with GRUB's variables replaced by their values.
pub fn kernel_arguments(fs: &dyn ReadFs) -> Result<Vec<KernelArguments>> {
    let mut variables = String::new();
    for path in GRUB_VARIABLES {
        variables += &fs.text(path).ok().flatten().unwrap_or_default();
    }
    let mut entries = Vec::new();
    for path in boot::boot_files(fs) {
        for file in boot::files(fs, path)? {
            let text = fs.text(&file).ok().flatten().unwrap_or_default();
            for line in text.lines().filter(|line| boot::has_arguments(path, line)) {
                entries.push(KernelArguments {
                    file: file.clone(),
                    words: arguments_in(line, &variables),
                });
            }
        }
    }
    Ok(entries)
}

fn arguments_in(line: &str, variables: &str) -> Vec<String> {
    let keyword = line.split_whitespace().next().unwrap_or_default();
    let leading_words = match keyword.to_lowercase().as_str() {
        // The kernel's path follows GRUB's keywords.
        "linux" | "linux16" | "linuxefi" => 2,
        "options" | "append" => 1,
        _ => 0,
    };
    line.split_whitespace()
        .skip(leading_words)
        .flat_map(|word| expanded(word, variables).split_whitespace())
        .map(str::to_owned)
        .collect()
}

/// The value of a word that is one of GRUB's variables, and otherwise the word itself.
fn expanded<'a>(word: &'a str, variables: &'a str) -> &'a str {
    let Some(name) = word.strip_prefix('$') else {
        return word;
    };
    let name = name.trim_matches(['{', '}']);
    variables
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::arguments_in;

    #[test]
    fn each_boot_loaders_line_yields_only_its_arguments() {
        let variables = "# GRUB Environment Block\nkernelopts=root=UUID=1 ro\n";
        for line in [
            "\tlinux\t/boot/vmlinuz-6.12 root=UUID=1 ro $vt_handoff",
            "options $kernelopts $tuned_params",
            "options ${kernelopts}",
            "  APPEND root=UUID=1 ro",
            "root=UUID=1 ro",
        ] {
            assert_eq!(arguments_in(line, variables), ["root=UUID=1", "ro"]);
        }
    }
}
