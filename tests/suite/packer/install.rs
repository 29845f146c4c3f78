//! Each way to install gives a nodebake that works on its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::harness::{DISK_TOOLS, Disk, Packer, QUICK, in_project, step, tree};
use crate::support::Need::{self, All, Lab, Root, Tool};
use crate::support::{Project, Run, lab, rehearsal, repository};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const NOBODY: u32 = 65534;

/// The needs of [`renders_and_bakes`].
const NEEDS: Need = All(&[
    DISK_TOOLS,
    Root,
    Lab("base"),
    Tool("setpriv"),
    Tool("guestfish"),
]);

#[test(needs = [Tool("man")])]
fn completions_and_man_pages_come_from_the_commands() {
    let project = Project::empty();
    for shell in ["bash", "fish", "zsh"] {
        assert!(project.ok(&["completions", shell]).contains("skip-tags"));
    }
    project.write("nodebake.bash", project.ok(&["completions", "bash"]));
    let complete = "source nodebake.bash; COMP_WORDS=(nodebake bake --eng); COMP_CWORD=2
        _nodebake nodebake --eng bake; echo \"${COMPREPLY[@]}\"";
    let offered = in_project(&project, "bash")
        .args(["-c", complete])
        .succeeds();
    assert_eq!(offered, "--engine\n");

    project.ok(&["man-pages", "man"]);
    let pages = tree(&project.path("man"));
    assert!(pages.contains("nodebake.1") && pages.contains("nodebake-certs-issue.1"));
    let mut man = in_project(&project, "man");
    let page = man
        .args(["--nj", "--nh", "--local-file", "man/nodebake-bake.1"])
        .succeeds();
    assert!(
        page.contains("nodebake bake") && page.contains("engine"),
        "{page}"
    );
}

/// Installations build in a target folder of their own, so that they do not replace the programs under test.
fn target_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("installs")
}

fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command
        .args(args)
        .arg("--locked")
        .current_dir(repository(""));
    command.env("CARGO_TARGET_DIR", target_dir());
    command
}

/// Returns the command `cargo install` without starting it.
fn cargo_install(args: &[&str]) -> Command {
    rehearsal::stop_before("another build of nodebake");
    cargo(&[&["install", "--debug"], args].concat())
}

/// Makes an installation prefix that any user can read.
fn prefix() -> Project {
    let prefix = Project::empty();
    fs::set_permissions(prefix.root(), Permissions::from_mode(0o755)).unwrap();
    prefix
}

/// Runs the first steps as `nobody`, in an empty directory, with the checkout out of sight.
fn renders_and_bakes(bin: &Path, engine: &str) {
    let home = Project::empty();
    std::os::unix::fs::chown(home.root(), Some(NOBODY), Some(NOBODY)).unwrap();
    let steps = r#"test "$(id -u)" != 0; test ! -e "$CHECKOUT/Cargo.toml"; test -z "$(ls -A)"
        packer-plugin-nodebake describe
        nodebake init
        nodebake render --skip-tags artifacts -o overlay
        nodebake bake --skip-tags artifacts --engine "$ENGINE" --base "$BASE" -o node.qcow2"#;
    let hide = format!(
        r#"mount -t tmpfs none "$CHECKOUT" && exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups sh -ec "$0""#
    );
    let mut command = in_project(&home, "unshare");
    command.args(["--mount", "--net", "sh", "-c", &hide, steps]);
    command.env_clear().env("HOME", home.root());
    command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    command
        .env("CHECKOUT", repository(""))
        .env("ENGINE", engine);
    command.env("BASE", lab::base("qcow2")).succeeds();

    let disk = Disk::partitioned(home.path("node.qcow2"));
    let ca = "etc/kubernetes/ssl/ca.pem";
    assert_eq!(disk.text(ca), home.read(&format!("overlay/{ca}")));
}

#[test(tier = Packer, needs = [NEEDS, Packer::NEEDS, FullRun(&[Lab("container")])])]
fn the_release_files_install_and_work() {
    let prefix = prefix();
    let packer = Packer::without_plugin("1.15");
    let sh = |line: &str| in_project(&prefix, "sh").args(["-ec", line]).succeeds();
    rehearsal::stop_before("a release build of nodebake");
    let mut dist = Command::new(repository("scripts/dist.sh"));
    dist.env("TOOLS_LAYER", lab::path("container/tools.tar"));
    dist.arg(prefix.path("dist")).succeeds();
    assert_eq!(
        sh("cd dist; sha256sum --check *SHA256SUMS").lines().count(),
        4
    );

    // apt judges the dependencies, and dpkg installs under the prefix, so that the host is unchanged.
    sh("apt-get install --simulate ./dist/*.deb
        mkdir -p var/lib/dpkg; dpkg --root=\"$PWD\" --log=/dev/null --force-depends --path-include='*' --install dist/*.deb
        md5sum --check --quiet var/lib/dpkg/info/nodebake.md5sums
        mkdir local; tar --extract --strip-components=1 --directory local --file dist/*.tar.gz
        cmp local/bin/nodebake usr/bin/nodebake");
    for file in [
        "man/man1/nodebake-bake.1.gz",
        "bash-completion/completions/nodebake",
        "fish/vendor_completions.d/nodebake.fish",
        "doc/nodebake/packer/image/node.pkr.hcl",
    ] {
        let is_in = |root: &str| prefix.path(root).join("share").join(file).is_file();
        assert!(is_in("usr") && is_in("local"), "{file}");
    }
    renders_and_bakes(&prefix.path("usr/bin"), "guestfs");

    // These steps do what `packer init` does with the zip once it has downloaded it.
    let address = "nodebake.local/nodebake/nodebake";
    let name = format!("packer-plugin-nodebake_v{VERSION}_x5.0_linux_amd64");
    let folder = packer.path("home/.config/packer/plugins").join(address);
    fs::create_dir_all(&folder).unwrap();
    let folder = folder.display();
    sh(&format!(
        "grep -q '  {name}.zip$' dist/packer-plugin-nodebake_v{VERSION}_SHA256SUMS
        unzip dist/{name}.zip {name} -d '{folder}'; cd '{folder}'; sha256sum {name} >{name}_SHA256SUM"
    ));
    let required = format!("nodebake = {{ source = {address:?}, version = {VERSION:?} }}");
    let plugins = format!("packer {{\nrequired_plugins {{\n{required}\n}}\n}}\n");
    packer.write("plugins.pkr.hcl", plugins);
    packer.template(&step("nodebake", &format!("{QUICK}\noutput = \"a.raw\"")));
    packer.packer(&["build", "."]).succeeds();
    assert_eq!(Disk::bare(packer.path("a.raw")).text("/etc/motd"), "baked");
}

#[test(tier = Packer, needs = [NEEDS])]
fn the_packaged_crates_install_and_work() {
    const LIBRARIES: [&str; 3] = ["nodebake-core", "nodebake-disk", "nodebake-packer-protocol"];
    let prefix = prefix();
    cargo(&["package", "--no-verify", "--allow-dirty"]).succeeds();
    let unpack = |package: &str| {
        let name = format!("{package}-{VERSION}");
        let archive = target_dir().join(format!("package/{name}.crate"));
        // It is unpacked with today's date, so that cargo reuses no earlier build of it.
        in_project(&prefix, "tar")
            .arg("-xmf")
            .arg(archive)
            .succeeds();
        prefix.path(&name)
    };
    let source = unpack("nodebake");
    assert!(source.join("LICENSE").is_file());
    // The libraries are in no registry, so their unpacked packages stand in for one.
    let libraries = LIBRARIES.map(unpack);
    let mut patches = Vec::new();
    for (name, folder) in LIBRARIES.iter().zip(&libraries) {
        patches.push(format!("--config=patch.crates-io.{name}.path={folder:?}"));
    }
    let mut install = cargo_install(&[]);
    let mut relock = Command::new(env!("CARGO"));
    relock
        .args(["update", "--workspace"])
        .args(&patches)
        .current_dir(&source)
        .succeeds();
    install.args(&patches).arg("--path").arg(&source);
    install.arg("--root").arg(prefix.root()).succeeds();
    for folder in libraries.iter().chain([&source]) {
        fs::remove_dir_all(folder).unwrap();
    }
    renders_and_bakes(&prefix.path("bin"), "direct");
}

#[test(tier = Packer, needs = [NEEDS])]
fn the_last_commit_installs_from_git_and_works() {
    let prefix = prefix();
    let mut clone = in_project(&prefix, "git");
    clone
        .args(["clone", "--quiet"])
        .arg(repository(""))
        .arg("source")
        .succeeds();
    let url = format!("file://{}", prefix.path("source").display());
    let mut install = cargo_install(&["--git", &url, "nodebake"]);
    install.arg("--root").arg(prefix.root()).succeeds();
    fs::remove_dir_all(prefix.path("source")).unwrap();
    renders_and_bakes(&prefix.path("bin"), "direct");
}
