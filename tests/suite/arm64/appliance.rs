//! Packages and scripts record the image's own machine, and nothing of the appliance that runs them.

use serde_json::json;

use crate::bake::sh;
use crate::bake::small::Ext4;
use crate::cli::assert_has;
use crate::support::{Project, lab};

/// The release of a kernel that the base has, and that no appliance runs.
const RELEASE: &str = "99.0.0-probe";

/// This script builds a package that adds a boot entry with systemd's own kernel-install, as the
/// kernels of many distributions do, and notes what else it learns of the machine.
const PACKAGE: &str = r#"
mkdir -p build/DEBIAN
printf 'Package: probe\nVersion: 1\nArchitecture: all\nMaintainer: a@example.org\nDescription: none\n' >build/DEBIAN/control
cat >build/DEBIAN/postinst <<'END'
#!/bin/sh -e
kernel-install add "$(uname -r)" /etc/os-release
cat /boot/loader/entries/*.conf >/opt/entry-as-written
uname -nr >/opt/machine
mkinitramfs -o /tmp/initrd "$(uname -r)"
(for file in /etc/dracut.conf.d/*.conf; do . "$file"; done; echo "$hostonly" >/opt/hostonly)
END
chmod 755 build/DEBIAN build/DEBIAN/postinst
dpkg-deb --build build probe.deb"#;

/// Makes `base.raw`, whose initramfs generators are set to include only the running machine's drivers.
fn make_base(project: &Project) {
    let files = [
        (&*format!("/usr/lib/modules/{RELEASE}/modules.dep"), ""),
        ("/etc/kernel/install.conf", "layout=bls\n"),
        ("/etc/dracut.conf.d/local.conf", "hostonly=yes\n"),
        ("/etc/initramfs-tools/conf.d/policy", "MODULES=dep\n"),
        // mkinitramfs reads this file after all its settings, and is spared the slow rest.
        (
            "/usr/share/initramfs-tools/conf-hooks.d/probe",
            "echo $MODULES >/opt/modules; exit 0\n",
        ),
    ]
    .map(|(path, content)| json!({"path": path, "content": content}));
    project.write("base.yaml", spec(json!({"files": files})));
    let bake = format!(
        "bake -f base.yaml --engine direct --no-provenance --tags files --skip-tags record --base {} -o base.raw",
        lab::base("raw").display()
    );
    project.ok(&bake.split(' ').collect::<Vec<_>>());
}

fn spec(node: serde_json::Value) -> String {
    json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": "v1.34.3", "bootstrap": "kubeadm"},
        "defaults": {"osPackages": {"required": false}},
        "nodes": {"node": node},
    })
    .to_string()
}

#[test(tier = Bases, needs = [Lab("base"), Tool("guestfish"), Tool("dpkg-deb"), Tool("debugfs")])]
fn a_kernels_package_takes_nothing_from_the_appliance() {
    let script = r#"
        cat /boot/loader/entries/*.conf >/opt/entry
        uname -nr >/opt/machine-of-script
        echo 'options root=/dev/sda1' >/boot/loader/entries/by-device.conf"#;
    let project = Project::new(&spec(
        json!({"packages": ["probe.deb"], "run": [{"content": script}]}),
    ));
    sh(&project, PACKAGE);
    make_base(&project);
    let bake = "bake --no-provenance --skip-tags artifacts --base base.raw -o out.raw";
    let outcome = project.run(&bake.split(' ').collect::<Vec<_>>());
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_has(&outcome.stderr, &["by-device.conf", "wrote root=/dev/sda1"]);

    let disk = Ext4::open(&project, "out.raw", 1);
    assert_has(
        &disk.text("/opt/entry-as-written"),
        &["systemd.machine_id="],
    );
    let entry = disk.text("/opt/entry");
    let options = entry.lines().find_map(|line| line.strip_prefix("options"));
    assert_eq!(
        options.map(str::trim),
        Some("root=LABEL=root rw console=ttyS0 net.ifnames=0 quiet"),
        "{entry}"
    );
    for path in ["/opt/machine", "/opt/machine-of-script"] {
        assert_eq!(disk.text(path), format!("localhost {RELEASE}\n"));
    }
    assert_eq!(disk.text("/opt/modules"), "most\n");
    assert_eq!(disk.text("/opt/hostonly"), "no\n");
    for dir in ["/etc/dracut.conf.d", "/etc/initramfs-tools/conf.d", "/run"] {
        let listing = disk.ask(&format!("ls {dir}"));
        assert!(!listing.contains("nodebake"), "{listing}");
    }
}
