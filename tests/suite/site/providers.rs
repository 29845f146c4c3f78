//! These tests cover `provider` on small bases. `make test-cloud` boots the images of two providers.

use serde_json::{Value, json};

use crate::cli::{CLUSTER, assert_has, rendered};
use crate::stock::Stock;
use crate::support::Project;
use crate::verify::findings;

const SOURCES: &str = "/etc/cloud/cloud.cfg.d/zz-nodebake-provider.cfg";

const EQUIPPED: &str = r#"touch usr/bin/growpart usr/bin/qemu-ga
printf 'kernel/%s.ko.xz:\n' virtio_pci virtio_blk virtio_scsi virtio_net >>usr/lib/modules/6.1.0/modules.dep
put usr/lib/os-release 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"'"#;

#[test]
fn each_provider_gets_its_data_sources() {
    for (provider, first) in [
        ("aws", "Ec2"),
        ("azure", "Azure"),
        ("gce", "GCE"),
        ("vsphere", "VMware"),
        ("openstack", "ConfigDrive"),
        ("proxmox", "NoCloud"),
        ("kubevirt", "NoCloud"),
        ("nutanix", "ConfigDrive"),
    ] {
        let project = rendered(&[&format!("defaults.provider={provider}")]);
        let listed: Value =
            serde_saphyr::from_str(&project.read(&format!("out/pool{SOURCES}"))).unwrap();
        assert_eq!(listed["datasource_list"][0], first);
    }
    assert!(
        !rendered(&["defaults.provider=metal"])
            .path(&format!("out/pool{SOURCES}"))
            .exists()
    );
}

#[test]
fn the_kubelet_gets_the_cloud_and_its_registrys_helper_only_when_asked() {
    let kubelet =
        |project: &Project| crate::bake::sh(project, "cat out/w1/etc/kubernetes/kubelet.env");
    assert!(!kubelet(&rendered(&["defaults.provider=aws"])).contains("provider"));
    let project =
        rendered(&["defaults={provider: aws, cloud: {external: true, credentialProvider: true}}"]);
    assert_has(
        &kubelet(&project),
        &[
            "--cloud-provider=external",
            "--image-credential-provider-config=",
        ],
    );
    let helper = crate::bake::sh(&project, "grep -rh 'name: ecr' out/w1/var/lib/kubelet");
    assert_has(&helper, &["ecr-credential-provider"]);
    for (settings, words) in [
        ("{cloud: {external: true}}", "needs a `provider`"),
        (
            "{provider: metal, cloud: {external: true}}",
            "no cloud controller manager",
        ),
        (
            "{provider: vsphere, cloud: {credentialProvider: true}}",
            "no credential provider",
        ),
    ] {
        let message =
            Project::new(CLUSTER).refused(&["plan", "--set", &format!("defaults={settings}")]);
        assert_has(&message, &[words]);
    }
}

#[test(needs = [Stock::NEEDS])]
fn an_image_is_named_for_its_platform_and_verified_against_it() {
    let stock = Stock::new(EQUIPPED);
    let project = &stock.0;
    let words =
        "bake --engine auto -n w1 --base base.raw -o w1.raw --set defaults.provider=proxmox";
    project.ok(&words.split(' ').collect::<Vec<_>>());
    let manifest: Value = serde_json::from_str(&project.read("w1.raw.manifest.json")).unwrap();
    let tags = json!({"tags": "ubuntu-2404;v1.34.3"});
    assert_eq!(
        manifest["platform"],
        json!({"provider": "proxmox", "name": "ubuntu-2404-kube-v1.34.3-w1", "tags": tags})
    );

    let found = |more: &[&str]| {
        findings(project, &[&["--no-spec", "w1.raw"], more].concat()).remove("provider")
    };
    assert_eq!(found(&[]), None);
    assert_has(
        &found(&["--provider", "vsphere"]).unwrap(),
        &["vmtoolsd", "vmw_pvscsi", "does not include VMware"],
    );
    stock.sh("debugfs -w -R 'rm /usr/bin/qemu-ga' w1.raw");
    stock.plant("w1.raw", "/etc/cloud/cloud-init.disabled");
    assert_has(&found(&[]).unwrap(), &["qemu-ga", "turns cloud-init off"]);
}

#[test]
fn an_output_that_the_platform_cannot_take_is_refused_before_the_base_is_read() {
    let project = Project::new(&format!("{CLUSTER}defaults: {{provider: azure}}\n"));
    for (output, words) in [
        ("-o w1.ova", "azure does not accept .ova"),
        ("-o w1.qcow2 --thin", "leave out --thin"),
    ] {
        let command = format!("bake -n w1 --skip-tags artifacts --base absent.raw {output}");
        assert_has(
            &project.refused(&command.split(' ').collect::<Vec<_>>()),
            &["nodebake.yaml:", words],
        );
    }
}

#[test]
fn variable_files_select_the_provider_by_a_key_or_by_their_folder() {
    for (file, key, provider) in [
        ("mine.json", "ami_filter_name", json!("aws")),
        ("mine.json", "vsphere_guest_os_type", json!("vsphere")),
        ("packer/raw/ubuntu.json", "build_name", json!("metal")),
        ("packer/qemu/ubuntu.json", "build_name", Value::Null),
    ] {
        let project = Project::empty();
        project.write(
            file,
            json!({"kubernetes_semver": "v1.34.3", key: "x"}).to_string(),
        );
        let spec: Value =
            serde_json::from_str(&project.ok(&["spec", "--json", "--var-file", file])).unwrap();
        assert_eq!(
            spec["nodes"]["worker"]["provider"], provider,
            "{file} {key}"
        );
    }
}
