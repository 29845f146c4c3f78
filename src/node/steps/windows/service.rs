//! Runs a Kubernetes program as a service, under either manager.

use anyhow::Result;
use nodebake_core::plan::windows::{
    Action, MAX_REGISTRY_TEXT, Service, Value, command_line, variable_in,
};
use serde_json::json;

use super::layout::{BIN, KUBEADM_FLAGS, OPEN, POWERSHELL_DIR, native, portable};
use super::{add, script};
use crate::node::steps::kubernetes::{Args, Overrides};
use crate::node::steps::{Context, Entries};
use crate::release::{Component, rules};
use crate::spec::ServiceManager;

pub const NSSM: &str = "nssm.exe";
pub const LOG_RUNNER: &str = "kube-log-runner.exe";

pub struct Program {
    pub component: Component,
    /// The service's name, which is that of the program and of its directory of logs too.
    pub name: &'static str,
    pub depends_on: &'static str,
    /// The name of the script through which nssm starts it.
    pub start_script: &'static str,
}

pub fn is_native(cx: &Context) -> bool {
    cx.node.spec.windows.service_manager == ServiceManager::WindowsService
}

pub fn uses_log_runner(cx: &Context) -> bool {
    is_native(cx) && cx.under(&rules::WINDOWS_LOG_RUNNER)
}

impl Program {
    /// Adds to `args` what the service manager needs, and then the user's own.
    pub fn args(&self, cx: &Context, mut args: Args) -> Args {
        let logs_itself = is_native(cx) && !uses_log_runner(cx);
        args.set_if(is_native(cx), "windows-service", true)
            .set_if(logs_itself, "log-file", portable(cx, &self.log("log")))
            .set_if(logs_itself, "logtostderr", false);
        Overrides::of(cx, self.component).over(args)
    }

    pub fn install(&self, cx: &Context, out: &mut Entries, args: &Args) -> Result<Service> {
        let program = native(cx, &format!("{BIN}/{}.exe", self.name));
        let mut words = Vec::new();
        if uses_log_runner(cx) {
            words.push(native(cx, &format!("{BIN}/{LOG_RUNNER}")));
            words.push(format!("--log-file={}", portable(cx, &self.log("log"))));
            let limits = ["--log-file-size=10Mi", "--log-file-age=168h"].map(String::from);
            words.extend(
                limits
                    .into_iter()
                    .filter(|_| cx.under(&rules::WINDOWS_LOG_ROTATION)),
            );
        }
        words.push(program.clone());
        words.extend(args.words());
        let line = command_line(words);
        self.check(cx, &line)?;
        let service = Service {
            name: self.name,
            command_line: if is_native(cx) {
                line
            } else {
                native(cx, &format!("{BIN}/{NSSM}"))
            },
            depends_on: vec![self.depends_on],
            takes_kubeadm_flags: is_native(cx) && self.component == Component::Kubelet,
        };
        add(out, Action::Service(service.clone()));
        if !is_native(cx) {
            self.under_nssm(cx, out, &program, args)?;
        }
        Ok(service)
    }

    fn log(&self, extension: &str) -> String {
        format!("/var/log/{0}/{0}.{extension}", self.name)
    }

    fn check(&self, cx: &Context, line: &str) -> Result<()> {
        let section = self.component.section();
        let fault = |message| Err(cx.node.fault(&[section, "extraArgs"], message));
        if cx.node.secrecy(&[section, "extraArgs"]).is_secret() {
            return fault(format!(
                "one of them holds a secret, and every user of Windows may read a service's command line; move it to {section}.config"
            ));
        }
        let length = line.encode_utf16().count();
        if length > MAX_REGISTRY_TEXT {
            return fault(format!(
                "the command line has {length} characters, and the limit is {MAX_REGISTRY_TEXT}; move settings to {section}.config"
            ));
        }
        match variable_in(line).filter(|_| is_native(cx)) {
            Some(name) => fault(format!(
                "Windows would read %{name}% in a service's command line as a variable; write the value out, or set windows.serviceManager to nssm"
            )),
            None => Ok(()),
        }
    }

    fn under_nssm(&self, cx: &Context, out: &mut Entries, exe: &str, args: &Args) -> Result<()> {
        let path = format!("{BIN}/{}", self.start_script);
        let is_kubelet = self.component == Component::Kubelet;
        let values = json!({
            "name": self.name,
            "program": exe,
            "arguments": command_line(args.words()),
            "kubeadm_flags": is_kubelet.then(|| native(cx, KUBEADM_FLAGS)),
        });
        out.file(&path, OPEN, script(cx, "Start.ps1", values)?)?;

        let text = Value::ExpandString;
        let arguments = format!(
            "-ExecutionPolicy Bypass -NoProfile -File {}",
            native(cx, &path)
        );
        let values = vec![
            (
                "Application",
                text(format!(r"{POWERSHELL_DIR}\powershell.exe")),
            ),
            ("AppDirectory", text(native(cx, BIN))),
            ("AppParameters", text(arguments)),
            ("AppStdout", text(native(cx, &self.log("log")))),
            ("AppStderr", text(native(cx, &self.log("err.log")))),
            // Each start begins new logs, after nssm has rotated the old ones.
            ("AppStdoutCreationDisposition", Value::DWord(2)),
            ("AppStderrCreationDisposition", Value::DWord(2)),
            ("AppRotateFiles", Value::DWord(1)),
            ("AppRotateOnline", Value::DWord(1)),
            ("AppRotateSeconds", Value::DWord(86_400)),
            ("AppRotateBytes", Value::DWord(10 << 20)),
        ];
        let key = format!(r"Services\{}\Parameters", self.name);
        let on_exit = Action::registry(
            format!(r"{key}\AppExit"),
            vec![("", Value::String("Restart".into()))],
        );
        add(out, Action::registry(key, values));
        add(out, on_exit);
        Ok(())
    }
}
