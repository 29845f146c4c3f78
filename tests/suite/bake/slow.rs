//! These bakes run a real system's programs, or need a launch each. `make test-disk` runs them.

use std::process::Command;

use super::small::{self, Ext4};
use super::{NEEDS, bake, fails, project, sh};
use crate::stock::Stock;
use crate::support::{Project, Run, lab, rehearsal};

/// This script builds a package that, like real ones, tries to start a service and make a machine
/// ID.
const DEB: &str = r#"
umask 022
mkdir -p deb/DEBIAN deb/usr/share
echo deb >deb/usr/share/probe-deb
printf '%s\n' 'Package: probe' 'Version: 1' 'Architecture: all' 'Maintainer: nobody' \
    'Installed-Size: 8' 'Description: a probe' >deb/DEBIAN/control
cat >deb/DEBIAN/postinst <<'END'
#!/bin/sh
/usr/sbin/policy-rc.d probe start || echo $? >/etc/probe-policy
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
END
chmod 755 deb/DEBIAN/postinst
dpkg-deb --root-owner-group --build deb probe.deb
"#;

const CUSTOM: &str = r#"
nodes:
  w1:
    packages: [probe.deb]
    files: [{path: /etc/given, content: "given\n"}, {path: /var/lib/data, content: "on var\n"}]
    sysprep: {user: builder}
    run:
      - content: |
          cat /etc/given /usr/share/probe-deb >/etc/seen
          ls /sys/class/net >>/etc/seen
          useradd --create-home builder
          echo noise >/var/log/probe.log
          sleep 3600 &
"#;

/// Runs commands on the tree of the lab's LVM base in guestfish, which writes nothing.
fn guestfish(project: &Project, image: &str, commands: &str) -> String {
    let mounts = "mount /dev/os-vg/root /\nmount /dev/sda1 /boot\nmount /dev/os-vg/var /var";
    project.write(
        "script",
        format!("add {image} readonly:true\nrun\n{mounts}\n{commands}\n"),
    );
    let mut command = Command::new("guestfish");
    command
        .env("LIBGUESTFS_BACKEND", "direct")
        .env("LIBGUESTFS_BACKEND_SETTINGS", "force_tcg");
    let output = command
        .args(["--file", "script"])
        .current_dir(project.root())
        .succeeds();
    output
        .lines()
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}

#[test(tier = Disk, needs = [NEEDS, Lab("base"), FullRun(&[Lab("disks")])])]
fn xfs_on_lvm_is_grown_customised_and_labelled_as_setfiles_would() {
    let project = project(CUSTOM);
    sh(&project, DEB);
    let base = rehearsal::slow_base("disks/lvm.qcow2");
    bake(
        &project,
        &format!("--base {} --size 4G --compress -o o.qcow2", base.display()),
    )
    .succeeds();
    let setfiles = "sh 'setfiles -m -n -v -F -e /proc -e /sys -e /dev /etc/selinux/default/contexts/files/file_contexts / /boot /var | cut -d\" \" -f3'";
    let commands = [
        "cat /etc/seen",
        "cat /etc/probe-policy",
        "cat /var/lib/data",
        "filesize /etc/machine-id",
        "exists /usr/sbin/policy-rc.d",
        "exists /home/builder",
        "sh 'cat /var/log/probe.log; grep builder /etc/passwd; ls -A /var/tmp; dpkg-query -W probe'",
        "sh 'df -BG --output=size / | tail -1 | tr -d \" \"'",
        setfiles,
        // An unlabelled file shows that this check can fail.
        "touch /etc/unlabelled",
        setfiles,
    ];
    assert_eq!(
        guestfish(&project, "o.qcow2", &commands.join("\n")),
        "given\ndeb\nlo\n101\non var\n0\nfalse\nfalse\nprobe\t1\n4G\n/etc/unlabelled\n"
    );
}

#[test(tier = Disk, needs = [NEEDS, Lab("base"), FullRun(&[Lab("disks")])])]
fn an_rpm_is_installed_once_for_a_fleet_and_scripts_run_for_each_node() {
    let disguise = project(
        r#"nodes: {w1: {files: [{path: /etc/os-release, content: "ID=rocky\nID_LIKE=rhel"}]}}"#,
    );
    let base = rehearsal::slow_base("disks/lvm.qcow2");
    // The record is left out, because with it the next bake would undo the change to os-release.
    rehearsal::part(|| {
        bake(
            &disguise,
            &format!(
                "--base {} --tags files --skip-tags record -o base.qcow2",
                base.display()
            ),
        )
        .succeeds();
    });
    // A rehearsal has neither the disguised base nor the lab's package.
    let base = if rehearsal::is_on() {
        base
    } else {
        disguise.path("base.qcow2")
    };
    let package = if rehearsal::is_on() {
        String::new()
    } else {
        lab::path("disks/probe.rpm").display().to_string()
    };
    let project = project(&format!(
        "defaults: {{packages: [{package}], run: [{{content: cp /etc/hostname /var/seen}}]}}\nnodes: {{w1: {{address: 10.0.0.1}}, w2: {{address: 10.0.0.2}}}}"
    ));
    let outcome = bake(
        &project,
        &format!("--all --thin --base {} -o out", base.display()),
    )
    .outcome();
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_eq!(outcome.stderr.matches("Installing the packages").count(), 1);
    let commands = "cat /usr/share/probe-rpm\ncat /etc/probe-rpm\ncat /var/seen";
    assert_eq!(
        guestfish(&project, "out/w2.qcow2", commands),
        "rpm\nconfigured\nw2\n"
    );
}

#[test(tier = Disk, needs = [NEEDS, Lab("base")])]
fn a_failing_script_or_package_shows_why_and_leaves_no_image() {
    let project = project(
        "nodes: {a: {run: [{content: \"echo the cause >&2\\nexit 3\"}]}, b: {packages: [needy.deb]}, c: {packages: [huge.deb]}}",
    );
    sh(&project, DEB);
    sh(
        &project,
        "echo 'Depends: absent-library' >>deb/DEBIAN/control; dpkg-deb --root-owner-group -b deb needy.deb",
    );
    sh(
        &project,
        "sed -i 's/Size: 8/Size: 9437184/' deb/DEBIAN/control; dpkg-deb --root-owner-group -b deb huge.deb",
    );
    for (node, code, words) in [
        (
            "a",
            1,
            "exit status 3 inside the image, where there is no network\n  | the cause",
        ),
        ("b", 1, "absent-library"),
        ("c", 2, "but 9.00 GiB is needed"),
    ] {
        let arguments = format!(
            "--node {node} --base {} -o o.raw",
            lab::base("raw").display()
        );
        fails(&project, &mut bake(&project, &arguments), code, words);
    }
}

#[test(tier = Disk, needs = [NEEDS])]
fn files_for_another_architecture_need_no_emulator() {
    let project = project("nodes: {plain: {}}");
    small::tree(&project);
    let other = if cfg!(target_arch = "aarch64") {
        r"\x3e"
    } else {
        r"\xb7"
    };
    sh(
        &project,
        &format!(
            "printf '{other}' | dd of=tree/usr/bin/sh bs=1 seek=18 conv=notrunc; mke2fs -q -t ext4 -d tree base.raw 64M"
        ),
    );
    bake(&project, "--node plain --base base.raw -o o.raw").succeeds();
    assert!(
        Ext4::open(&project, "o.raw", 0)
            .text("/etc/passwd")
            .contains("kube")
    );
}

#[test(tier = Disk, needs = [NEEDS])]
fn mbr_roots_grow_if_they_are_last() {
    let project = project("nodes: {w1: {files: [{path: /big, source: big}]}}");
    small::tree(&project);
    sh(&project, "truncate -s 100M big");
    let make = |table: &str| {
        let format = "mke2fs -q -t ext4 -b 4096 -E offset=$((8 << 20)) -d tree base.raw 48M";
        sh(
            &project,
            &format!(
                "rm -f base.raw; truncate -s 64M base.raw; printf '{table}' | sfdisk -q base.raw; {format}"
            ),
        );
        bake(&project, "--base base.raw --size 512M --force -o o.raw")
    };
    for table in [
        r"8MiB,48MiB,83,*\n",
        r"1MiB,4MiB,83,*\n7MiB,50MiB,5\n8MiB,48MiB,83\n",
    ] {
        make(table).succeeds();
        assert!(
            Ext4::open(&project, "o.raw", 8)
                .stat("/big")
                .starts_with("regular")
        );
        let layout = |image| {
            sh(
                &project,
                &format!("sfdisk -lq -o Boot,Start,Id {image}; sfdisk --disk-id {image}"),
            )
        };
        assert_eq!(layout("o.raw"), layout("base.raw"));
    }
    fails(
        &project,
        &mut make(r"8MiB,48MiB,83,*\n56MiB,,82\n"),
        2,
        "partition 2 lies after it",
    );
}

#[test(tier = Disk, needs = [NEEDS])]
fn doctor_starts_an_appliance() {
    assert!(
        Project::empty()
            .ok(&["doctor"])
            .contains("appliance   starts in")
    );
}

#[test(tier = Disk, needs = [Stock::NEEDS])]
fn a_base_that_unpacks_past_the_limit_is_refused() {
    let stock = Stock::new("");
    stock.sh(
        "head -c 1G /dev/zero | zstd -q >one; for _ in {1..65}; do cat one; done >bomb.raw.zst",
    );
    rehearsal::stop_before("unpacking 64 GiB");
    crate::cli::assert_has(
        &stock.refusal("w1", "--base bomb.raw.zst", &[]),
        &["limit of 64 GiB"],
    );
}
