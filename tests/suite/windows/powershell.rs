//! This module runs real PowerShell over a rendered tree, with `mocks.ps1` in the place of Windows.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::Need::{self, All, Lab, Tool};
use crate::support::{Project, Run, lab, offline, repository};

pub const NEEDS: Need = All(&[Lab("powershell"), Tool("unshare")]);

/// Returns each line that the script prints, which must be JSON.
#[track_caller]
pub fn run(project: &Project, script: &str) -> Vec<Value> {
    let mocks = fs::read_to_string(repository("tests/suite/windows/mocks.ps1")).unwrap();
    let script = project.write("test.ps1", format!("{mocks}\n{script}"));
    let output = offline(lab::path("powershell/bin/pwsh"))
        .args(["-NoProfile", "-NonInteractive", "-File"])
        .arg(script)
        .current_dir(project.root())
        .env("HOME", project.root())
        .env("POWERSHELL_TELEMETRY_OPTOUT", "1")
        .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
        .succeeds();
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{output}"));
    output.lines().map(parse).collect()
}

/// Runs a script that ends by starting the kubelet, and returns the arguments that it gets.
/// On Linux too, .NET splits a command line by Windows' rules.
#[track_caller]
pub fn kubelet_arguments(project: &Project, script: &str) -> Vec<String> {
    let stand_in = "#!/bin/sh\nprintf '%s\\0' \"$@\" >\"$0.argv\"\nexit 7\n";
    let path = project.write("out/k/kubelet.exe", stand_in);
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    assert_eq!(run(project, &format!("{script}\n$LASTEXITCODE")), [7]);
    let record = project.read("out/k/kubelet.exe.argv");
    record.split_terminator('\0').map(String::from).collect()
}

/// Returns a script that starts the kubelet as the service manager would at boot, after `apply.ps1`.
pub fn start_kubelet(manager: &str) -> &'static str {
    match manager {
        "nssm" => {
            r"$parameters = $machine.registry['HKLM:\SYSTEM\CurrentControlSet\Services\kubelet\Parameters']
            & ($parameters.AppParameters -replace '.* -File ')"
        }
        _ => {
            "$program, $line = $machine.services.kubelet.PathName.Split(' ', 2)
            $LASTEXITCODE = (Start-Process $program $line -PassThru -Wait).ExitCode"
        }
    }
}
