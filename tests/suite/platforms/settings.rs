//! Settings that are each right, but do not suit the platform, the network or the image.

use crate::cli::{CLUSTER, assert_has, with_settings};
use crate::stock::Stock;
use crate::support::Project;
use crate::verify::findings;

#[test]
fn a_providers_own_hosts_are_exempt_from_the_proxy_on_both_systems() {
    let project = Project::new(&format!(
        "{CLUSTER}  win: {{os: windows}}\ndefaults: {{proxy: {{http: 'http://proxy.example.org:3128'}}}}\n"
    ));
    for (provider, hosts) in [
        (
            "gce",
            &[
                ",metadata.google.internal,",
                ",metadata.google.internal.,",
                ",fd20:ce::254,",
            ][..],
        ),
        ("azure", &[",168.63.129.16,", ",169.254.169.254,"]),
        (
            "aws",
            &[",fd00:ec2::254,", ",instance-data.,", ",.compute.internal,"],
        ),
        ("openstack", &[",fe80::a9fe:a9fe,"]),
    ] {
        crate::cli::render(&project, &[&format!("defaults.provider={provider}")]);
        for file in ["w1/etc/nodebake/proxy.env", "win/nodebake/apply.ps1"] {
            let text = project.read(&format!("out/{file}"));
            assert_has(&text, hosts);
            assert_eq!(text.contains("google"), provider == "gce");
        }
    }
}

#[test]
fn a_lan_may_overlap_only_a_subnet_that_the_spec_states() {
    let project = Project::new(CLUSTER);
    let lan = "nodes.w1.network={interface: eth0, prefixLength: 8}";
    for os in ["nodes.w1.os=linux", "nodes.w1.os=windows"] {
        let plan = with_settings(&["plan", "-n", "w1"], &[lan, os]);
        assert_has(
            &project.refused(&plan),
            &[
                "10.0.0.0/8 overlaps",
                "set cluster.podSubnet",
                "set cluster.serviceSubnet",
            ],
        );
        let stated = [
            "cluster.podSubnet=10.233.64.0/18",
            "cluster.serviceSubnet=172.20.0.0/18",
        ];
        let outcome = project.run(&with_settings(&plan, &stated));
        assert_eq!(outcome.code, Some(0), "{outcome}");
        assert_eq!(
            outcome.stderr.matches("10.0.0.0/8 overlaps").count(),
            1,
            "{outcome}"
        );
    }
}

const HANDLERS: &str = r#"
version = 2
[plugins."io.containerd.grpc.v1.cri".containerd]
default_runtime_name = "nvidia"
runtimes.nvidia = {runtime_type = "io.containerd.runc.v2", options = {BinaryName = "/usr/bin/nvidia-container-runtime"}}
runtimes.crun = {runtime_type = "io.containerd.runc.v2", options = {BinaryName = "crun"}}
runtimes.gvisor = {runtime_type = "io.containerd.runsc.v1"}
runtimes.kata = {runtime_type = "io.containerd.kata.v2", runtime_path = "/opt/kata/shim"}
"#;

#[test(needs = [Stock::NEEDS])]
fn a_runtime_handler_whose_program_is_missing_is_reported_by_bake_and_verify() {
    let stock = Stock::new("");
    stock.0.write("handlers.toml", HANDLERS);
    let config = "defaults.containerd.configFile=handlers.toml";
    let missing = [
        "/usr/bin/nvidia-container-runtime",
        "no pod starts, as that is the default runtime",
        "crun",
        "containerd-shim-runsc-v1",
        "/opt/kata/shim",
    ];
    let verified = || findings(&stock.0, &["--no-spec", "out.raw"]).remove("runtime-handlers");
    assert_has(&stock.bake("w1", "", &[config]), &missing);
    assert_has(&verified().unwrap(), &missing);

    stock.change("touch usr/bin/crun usr/bin/nvidia-container-runtime");
    stock.0.write("kata/shim", "#!/bin/sh\n");
    let files = "defaults.files=[{path: /opt/kata, source: kata}, {path: /usr/local/bin/containerd-shim-runsc-v1, source: kata/shim}]";
    assert_eq!(stock.bake("w1", "", &[config, files]), "");
    assert_eq!(verified(), None);
}
