//! These tests run the scripts of a rendered tree under real PowerShell.

use std::io::Write;

use serde_json::{Value, json};

use super::powershell::{self, kubelet_arguments, run, start_kubelet};
use super::site::{self, OPEN_DIRECTORY, OPEN_FILE, PRIVATE_FILE};
use crate::support::Project;

const APPLY: &str = r"& C:\nodebake\apply.ps1";
const MANAGERS: [&str; 2] = ["windows_service", "nssm"];

fn with_images(project: &Project, pause: &str) {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed
        .write_all(&site::image("example.org/app:1", 20348))
        .unwrap();
    project.write("images/app.tar.gz", packed.finish().unwrap());
    project.write(
        "images/pause.tar",
        site::image(&format!("mirror.example.org/pause:{pause}"), 20348),
    );
    let mut spec: Value = serde_json::from_str(&project.read("nodebake.yaml")).unwrap();
    spec["artifacts"]["images"] = json!("images");
    spec["artifacts"]["retag"] = json!({"mirror.example.org": "registry.k8s.io"});
    project.write("nodebake.yaml", spec.to_string());
}

#[test(needs = [powershell::NEEDS])]
fn every_script_parses_and_uses_nothing_newer_than_windows_powershell() {
    let nodes = json!({"a": {}, "b": {"runtime": "docker", "windows": {"serviceManager": "nssm"}}});
    let project = site::cluster("v1.22.8", "static", nodes);
    with_images(&project, "3.5");
    project.ok(&["render", "--all", "-o", "out"]);
    project.write(
        "out/newer.ps1",
        "$a ?? 1; $a ? 1 : 2; a && b; ${a}?.b; $a ??= \"`u{41}\"",
    );
    let verdicts = run(
        &project,
        r#"$newer = 'QuestionQuestion', 'QuestionQuestionEquals', 'QuestionMark', 'QuestionDot', 'QuestionLBracket', 'AndAnd', 'OrOr', 'Clean'
        foreach ($file in Get-ChildItem out -Recurse -Filter *.ps1) {
            $tokens = $errors = $null
            $null = [Management.Automation.Language.Parser]::ParseFile($file.FullName, [ref] $tokens, [ref] $errors)
            $faults = @($errors) + @($tokens | Where-Object { $newer -contains $_.Kind -or $_.Text -match '`[ue]' })
            ConvertTo-Json "$($file.Name) $($faults.Count)"
        }"#,
    );
    let mut verdicts: Vec<_> = verdicts
        .iter()
        .map(|verdict| verdict.as_str().unwrap())
        .collect();
    verdicts.sort_unstable();
    verdicts.dedup();
    let expected = [
        "RestartKubelet.ps1 0",
        "StartKubeProxy.ps1 0",
        "StartKubelet.ps1 0",
        "apply.ps1 0",
        "first-boot.ps1 0",
        "newer.ps1 6",
        "trim-logs.ps1 0",
    ];
    assert_eq!(verdicts, expected);
    assert!(
        project
            .read("out/a/nodebake/apply.ps1")
            .starts_with('\u{feff}')
    );
}

fn assert_access_rights(machine: &Value) {
    for (path, sddl) in [
        (r"C:\k", json!(OPEN_DIRECTORY)),
        (r"C:\k\kubelet.exe", json!(OPEN_FILE)),
        (r"C:\nodebake\apply.ps1", json!(OPEN_FILE)),
        (
            r"C:\etc\kubernetes\bootstrap-kubelet.conf",
            json!(PRIVATE_FILE),
        ),
        (r"C:\Windows\Temp\it's [1].txt", json!(PRIVATE_FILE)),
        (r"C:\Windows\Temp", json!(null)),
        (r"C:\Program Files", json!(null)),
    ] {
        assert_eq!(machine["acls"][path], sddl, "{path}");
    }
}

#[test(needs = [powershell::NEEDS])]
fn apply_does_all_that_a_tree_cannot_hold_and_a_second_run_changes_nothing() {
    for manager in MANAGERS {
        let files = json!([{"path": "/Windows/Temp/it's [1].txt", "content": "", "mode": "0600"}]);
        let project = site::node(
            "v1.22.8",
            "static",
            json!({"windows": {"serviceManager": manager}, "files": files}),
        );
        site::add_programs(&project, &site::CONTAINERD);
        project.ok(&["render", "-o", "out"]);
        let states = run(
            &project,
            &format!("{APPLY}; Write-State; {APPLY}; Write-State; {APPLY} -Start; Write-State"),
        );
        let machine = &states[0]["machine"];
        assert_eq!(*machine, states[1]["machine"]);
        assert_eq!(machine["restarts"], json!([]));
        assert_eq!(
            states[2]["machine"]["restarts"],
            json!(["containerd", "kubelet", "kube-proxy"])
        );

        assert_eq!(
            machine["links"],
            json!({r"C:\var\lib\kubelet\etc\kubernetes\pki": r"C:\etc\kubernetes\pki\"})
        );
        assert_eq!(
            machine["rules"],
            json!({"kubelet": "True Inbound Allow TCP 10250"})
        );
        let key =
            |name: &str| &machine["registry"][format!(r"HKLM:\SYSTEM\CurrentControlSet\{name}")];
        assert_eq!(
            key(r"Control\Session Manager\Environment")["Path"],
            r"ExpandString %SystemRoot%;C:\k;C:\Program Files\containerd"
        );
        let services = ["containerd", "kubelet", "kube-proxy"].map(|name| {
            let service = &machine["services"][name];
            assert_eq!(service["StartMode"], "Automatic");
            let after = service["ServiceDependencies"][0]
                .as_str()
                .map(|dependency| format!(", after {dependency}"));
            format!(
                "{name}{}: {}",
                after.unwrap_or_default(),
                service["PathName"].as_str().unwrap()
            )
        });
        assert_eq!(site::planned(&project, "service"), services);
        if manager == "nssm" {
            assert_eq!(
                key(r"Services\kubelet\Parameters")["AppRotateBytes"],
                "DWord 10485760"
            );
            assert_eq!(
                key(r"Services\kubelet\Parameters\AppExit")["(default)"],
                "String Restart"
            );
        }
        assert_access_rights(machine);
    }
}

#[test(needs = [powershell::NEEDS])]
fn first_boot_is_logged_and_runs_until_it_has_once_succeeded() {
    let project = site::node("v1.23.0", "kubeadm", json!({}));
    with_images(&project, "3.6");
    project.ok(&["render", "-o", "out"]);
    let boot = r"$global:calls = @(); & C:\nodebake\first-boot.ps1; $LASTEXITCODE; Write-State";
    let results = run(
        &project,
        &format!("$global:broken = 'netsh'; {boot}; $global:broken = @(); {boot}; {boot}"),
    );
    assert_eq!([&results[0], &results[2], &results[4]], [1, 0, 0]);
    assert_eq!(results[5]["calls"], json!([]));
    assert!(
        results[1]["calls"].to_string().contains("images import"),
        "one failure stopped the rest"
    );
    let calls = results[3]["calls"].to_string();
    for call in [
        "netsh interface ipv4 set dynamicportrange tcp startport=34000 numberofports=31536",
        "start containerd",
        r"ctr --namespace k8s.io images import C:\\nodebake\\images\\pause-3.6-",
        "images tag --force mirror.example.org/pause:3.6 registry.k8s.io/pause:3.6",
        "images label registry.k8s.io/pause:3.6 io.cri-containerd.pinned=pinned",
        "images label example.org/app:1 io.cri-containerd.pinned=pinned",
    ] {
        assert!(calls.contains(call), "no {call} in {calls}");
    }
    assert_eq!(results[3]["machine"]["exclusions"][0], r"C:\k\kubelet.exe");
    assert_eq!(
        project
            .path("out/nodebake/images")
            .read_dir()
            .unwrap()
            .count(),
        2
    );
    let log = project.read("out/nodebake/first-boot.log");
    assert!(
        log.contains("failed: netsh.exe exited with 1") && log.ends_with(" Finished\n"),
        "{log}"
    );
}

#[test(needs = [powershell::NEEDS])]
fn first_boot_gives_docker_its_network_and_images() {
    let project = site::node("v1.23.0", "kubeadm", json!({"runtime": "docker-ee"}));
    with_images(&project, "3.6");
    project.ok(&["render", "-o", "out"]);
    let calls = run(&project, &format!("{APPLY}; Write-State"))[0]["calls"].to_string();
    for call in [
        "docker network create --driver nat host",
        "docker load --input C:",
        "docker tag mirror.example.org/pause:3.6 registry.k8s.io/pause:3.6",
    ] {
        assert!(calls.contains(call), "no {call} in {calls}");
    }
}

#[test(needs = [powershell::NEEDS])]
fn kubeadms_flags_reach_the_kubelet_once_however_often_the_scripts_run() {
    for manager in MANAGERS {
        let project = site::rendered(
            "v1.23.0",
            "kubeadm",
            json!({"windows": {"serviceManager": manager}}),
        );
        let start = start_kubelet(manager);
        let mut expected = kubelet_arguments(&project, &format!("{APPLY}; {start}"));
        assert!(expected.contains(&"--resolv-conf=".into()), "{expected:?}");
        expected.extend(
            [
                "--cloud-provider=external",
                "--node-labels=a=$b",
                "--cloud-config=",
            ]
            .map(String::from),
        );

        let join = r#"Set-Content C:\var\lib\kubelet\kubeadm-flags.env 'KUBELET_KUBEADM_ARGS="--cloud-provider=external --node-labels=a=$b --cloud-config="""'"#;
        let restart = if manager == "nssm" {
            ""
        } else {
            r"& C:\k\RestartKubelet.ps1"
        };
        for afterwards in [format!("{restart}; {restart}"), APPLY.to_owned()] {
            let _ = std::fs::remove_file(project.path("out/var/lib/kubelet/kubeadm-flags.env"));
            let script = format!("{APPLY}; {join}; {afterwards}; {start}");
            assert_eq!(kubelet_arguments(&project, &script), expected, "{script}");
        }
    }
}

#[test(needs = [powershell::NEEDS])]
fn any_value_comes_back_unchanged_or_is_refused() {
    for (seed, manager) in [(1, "windows_service"), (2, "nssm")] {
        let values = site::awkward_values(seed, manager);
        let project = site::rendered("v1.23.0", "kubeadm", site::with_values(manager, &values));
        let script = format!("{APPLY}; {}", start_kubelet(manager));
        assert_eq!(
            site::values_in(&kubelet_arguments(&project, &script)),
            values
        );
    }
}

#[test(needs = [powershell::NEEDS])]
fn applied_from_a_private_folder_no_file_has_content_before_it_has_its_rights() {
    let project = site::cluster("v1.34.3", "static", json!({"win": {}}));
    project.ok(&["render", "-n", "win", "-o", "staged"]);
    std::fs::create_dir(project.path("out")).unwrap();
    let exposed = run(
        &project,
        r#"$global:early = @()
        function Set-Acl([string] $LiteralPath, $AclObject) {
            $item = Get-Item -LiteralPath $LiteralPath -Force
            if ($item -is [IO.FileInfo] -and $item.Length -gt 0) { $global:early += $LiteralPath }
            $machine.acls[$LiteralPath] = $AclObject.Sddl
        }
        & ./staged/nodebake/apply.ps1
        ConvertTo-Json $early -Compress
        ConvertTo-Json $machine.acls['C:\var\lib\kubelet']"#,
    );
    assert_eq!(exposed[0], json!([]));
    let token = "etc/kubernetes/bootstrap-kubelet.conf";
    assert_eq!(
        project.read(&format!("out/{token}")),
        project.read(&format!("staged/{token}"))
    );
    let rights = exposed[1].as_str().unwrap();
    assert!(
        rights.contains(";;;S-1-5-93-0)") && !rights.contains(";;;BU)"),
        "{rights}"
    );
}

#[test(needs = [powershell::NEEDS])]
fn logs_are_bounded_under_both_service_managers() {
    for manager in MANAGERS {
        let project = site::cluster(
            "v1.30.3",
            "static",
            json!({"win": {"windows": {"serviceManager": manager}}}),
        );
        project.ok(&["render", "-n", "win", "-o", "out"]);
        for day in 10..25 {
            project.write(
                &format!("out/var/log/kubelet/kubelet-202601{day}T000000.log"),
                "old",
            );
        }
        project.write("out/var/log/kubelet/kubelet.log", vec![b'a'; 21 << 20]);
        let script = format!(
            "{APPLY}\n$task = $calls -like 'schtasks*HOURLY*' -replace '.* -File '\n& $task[0]"
        );
        run(&project, &script);
        let logs = std::fs::read_dir(project.path("out/var/log/kubelet")).unwrap();
        let mut sizes: Vec<_> = logs
            .map(|log| log.unwrap().metadata().unwrap().len())
            .collect();
        sizes.sort_unstable();
        assert_eq!(
            sizes,
            [&[0][..], &[3; 9], &[21 << 20]].concat(),
            "{manager}"
        );
    }
}
