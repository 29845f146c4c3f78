//! Runs a Kubernetes program as a native Windows service or under nssm.

use anyhow::Result;
use nodebake_core::plan::windows::{
    Action, MAX_REGISTRY_TEXT, Service, Value, command_line, variable_in,
};
use serde_json::json;

use super::layout::{
    BIN, KUBEADM_FLAGS, POWERSHELL_DIR, READABLE_BY_ALL, backslash_path, slash_path,
};
use super::{add, script};
use crate::node::steps::kubernetes::{Args, Overrides};
use crate::node::steps::{Context, Entries};
use crate::release::{Component, rules};
use crate::spec::ServiceManager;

pub const NSSM: &str = "nssm.exe";
pub const LOG_RUNNER: &str = "kube-log-runner.exe";
/// The Win32 creation disposition that always starts a new file.
const CREATE_ALWAYS: u32 = 2;
/// The name of a registry key's default value.
const DEFAULT_VALUE: &str = "";
const LOG_ROTATION_SECONDS: u32 = 24 * 60 * 60;
const LOG_ROTATION_BYTES: u32 = 10 * 1024 * 1024;

pub struct Program {
    pub component: Component,
    /// The service's name, which is that of the program and of its directory of logs too.
    pub name: &'static str,
    /// The service that must start first.
    pub depends_on: &'static str,
    /// The name of the script through which nssm starts it.
    pub start_script: &'static str,
}

pub fn runs_without_nssm(cx: &Context) -> bool {
    cx.node.spec.windows.service_manager == ServiceManager::WindowsService
}

pub fn uses_log_runner(cx: &Context) -> bool {
    runs_without_nssm(cx) && cx.is_under_rule(&rules::WINDOWS_LOG_RUNNER)
}

impl Program {
    /// Adds the flags that the service manager needs to `args`, and then applies the user's `extraArgs`.
    pub fn args(&self, cx: &Context, mut args: Args) -> Args {
        let logs_itself = runs_without_nssm(cx) && !uses_log_runner(cx);
        args.set_if(runs_without_nssm(cx), "windows-service", true)
            .set_if(
                logs_itself,
                "log-file",
                slash_path(cx, &self.log_path("log")),
            )
            .set_if(logs_itself, "logtostderr", false);
        Overrides::of(cx, self.component).over(args)
    }

    pub fn install(&self, cx: &Context, out: &mut Entries, args: &Args) -> Result<Service> {
        let program = backslash_path(cx, &format!("{BIN}/{}.exe", self.name));
        let mut words = Vec::new();
        if uses_log_runner(cx) {
            words.push(backslash_path(cx, &format!("{BIN}/{LOG_RUNNER}")));
            words.push(format!(
                "--log-file={}",
                slash_path(cx, &self.log_path("log"))
            ));
            if cx.is_under_rule(&rules::WINDOWS_LOG_ROTATION) {
                words.extend(["--log-file-size=10Mi", "--log-file-age=168h"].map(String::from));
            }
        }
        words.push(program.clone());
        words.extend(args.words());
        let line = command_line(words);
        self.check_command_line(cx, &line)?;
        let service = Service {
            name: self.name,
            command_line: if runs_without_nssm(cx) {
                line
            } else {
                backslash_path(cx, &format!("{BIN}/{NSSM}"))
            },
            depends_on: vec![self.depends_on],
            takes_kubeadm_flags: runs_without_nssm(cx) && self.component == Component::Kubelet,
        };
        add(out, Action::Service(service.clone()));
        if !runs_without_nssm(cx) {
            self.add_nssm_script_and_settings(cx, out, &program, args)?;
        }
        Ok(service)
    }

    fn log_path(&self, extension: &str) -> String {
        format!("/var/log/{0}/{0}.{extension}", self.name)
    }

    fn check_command_line(&self, cx: &Context, line: &str) -> Result<()> {
        let section = self.component.section();
        let fault = |message| Err(cx.node.fault(&[section, "extraArgs"], message));
        if cx.node.secrecy(&[section, "extraArgs"]).is_secret() {
            return fault(format!(
                "one of these arguments holds a secret, and every user of Windows may read a service's command line; move it to {section}.config"
            ));
        }
        let length = line.encode_utf16().count();
        if length > MAX_REGISTRY_TEXT {
            return fault(format!(
                "the command line has {length} characters, and the limit is {MAX_REGISTRY_TEXT}; move settings to {section}.config"
            ));
        }
        // Under nssm the arguments are in a script, where Windows does not expand them.
        if runs_without_nssm(cx)
            && let Some(name) = variable_in(line)
        {
            return fault(format!(
                "Windows would read %{name}% in a service's command line as a variable; write the value out, or set windows.serviceManager to nssm"
            ));
        }
        Ok(())
    }

    fn add_nssm_script_and_settings(
        &self,
        cx: &Context,
        out: &mut Entries,
        exe: &str,
        args: &Args,
    ) -> Result<()> {
        let path = format!("{BIN}/{}", self.start_script);
        let is_kubelet = self.component == Component::Kubelet;
        let values = json!({
            "name": self.name,
            "program": exe,
            "arguments": command_line(args.words()),
            "kubeadm_flags": is_kubelet.then(|| backslash_path(cx, KUBEADM_FLAGS)),
        });
        out.file(&path, READABLE_BY_ALL, script(cx, "Start.ps1", values)?)?;

        let expandable = Value::ExpandString;
        let arguments = format!(
            "-ExecutionPolicy Bypass -NoProfile -File {}",
            backslash_path(cx, &path)
        );
        let values = vec![
            (
                "Application",
                expandable(format!(r"{POWERSHELL_DIR}\powershell.exe")),
            ),
            ("AppDirectory", expandable(backslash_path(cx, BIN))),
            ("AppParameters", expandable(arguments)),
            (
                "AppStdout",
                expandable(backslash_path(cx, &self.log_path("log"))),
            ),
            (
                "AppStderr",
                expandable(backslash_path(cx, &self.log_path("err.log"))),
            ),
            // Each start begins new logs, after nssm has rotated the old ones.
            ("AppStdoutCreationDisposition", Value::DWord(CREATE_ALWAYS)),
            ("AppStderrCreationDisposition", Value::DWord(CREATE_ALWAYS)),
            ("AppRotateFiles", Value::DWord(1)),
            ("AppRotateOnline", Value::DWord(1)),
            ("AppRotateSeconds", Value::DWord(LOG_ROTATION_SECONDS)),
            ("AppRotateBytes", Value::DWord(LOG_ROTATION_BYTES)),
        ];
        let key = format!(r"Services\{}\Parameters", self.name);
        let on_exit = Action::registry(
            format!(r"{key}\AppExit"),
            vec![(DEFAULT_VALUE, Value::String("Restart".into()))],
        );
        add(out, Action::registry(key, values));
        add(out, on_exit);
        Ok(())
    }
}
