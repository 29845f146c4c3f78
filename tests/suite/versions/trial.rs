//! A trial renders one control-plane node with some overrides, and starts the real component on the result.

use std::fs;

use serde_json::{Value, json};

use super::judge::survives;
use super::launch::Launch;
use super::listed::COMPONENTS;
use crate::support::{Outcome, Project, lab};

/// The files that the overrides may name.
pub const FILES: [(&str, &str); 4] = [
    (
        "/etc/site/audit.yaml",
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]",
    ),
    (
        "/etc/site/authorization.yaml",
        "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthorizationConfiguration\nauthorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}]",
    ),
    (
        "/etc/site/admission.yaml",
        "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins: [{name: EventRateLimit, path: limits.yaml}]",
    ),
    (
        "/etc/site/limits.yaml",
        "apiVersion: eventratelimit.admission.k8s.io/v1alpha1\nkind: Configuration\nlimits: [{type: Server, qps: 50, burst: 100}]",
    ),
];

#[derive(Clone, Debug)]
pub enum Override {
    Flag(String, String),
    /// A field of the component's configuration, named by its path.
    Field(String, Value),
    /// A feature gate in `cluster.featureGates`.
    Gate(String, bool),
}

impl Override {
    pub fn name(&self) -> &str {
        let (Self::Flag(name, _) | Self::Field(name, _) | Self::Gate(name, _)) = self;
        name
    }
}

fn put(config: &mut Value, path: &str, value: Value) {
    let entry = path.split('.').fold(config, |at, key| {
        if !at.is_object() {
            *at = json!({});
        }
        &mut at[key]
    });
    *entry = value;
}

pub struct Trial {
    project: Project,
    pub minor: String,
    pub component: &'static str,
}

impl Trial {
    pub fn new(minor: &str, component: &'static str) -> Self {
        Self {
            project: Project::empty(),
            minor: minor.to_owned(),
            component,
        }
    }

    /// Renders the node with these overrides into `out`.
    pub fn render(&self, overrides: &[Override]) -> Outcome {
        let (_, section) = COMPONENTS
            .into_iter()
            .find(|(component, _)| *component == self.component)
            .unwrap();
        let mut spec = json!({
            "apiVersion": "nodebake/v1",
            "kubernetes": {"version": lab::version(&self.minor)},
            "nodes": {"cp1": {
                "roles": ["control-plane"],
                "address": "10.77.0.11",
                "files": FILES.map(|(path, content)| json!({"path": path, "content": content})),
            }},
        });
        for change in overrides {
            match change {
                Override::Flag(name, value) => {
                    spec["nodes"]["cp1"][section]["extraArgs"][name] = json!(value)
                }
                Override::Field(path, value) => put(
                    &mut spec["nodes"]["cp1"][section]["config"],
                    path,
                    value.clone(),
                ),
                Override::Gate(name, is_on) => spec["cluster"]["featureGates"][name] = json!(is_on),
            }
        }
        self.project.write("nodebake.yaml", format!("{spec:#}"));
        self.project
            .run(&["render", "--skip-tags=artifacts", "--force", "-o", "out"])
    }

    pub fn launch(&self) -> Launch {
        let mut all = Launch::all(&self.project.path("out")).into_iter();
        all.find(|launch| launch.component == self.component)
            .unwrap()
    }

    /// Starts what was last rendered. `Err` holds the component's output.
    pub fn start(&self) -> Result<(), String> {
        survives(&self.minor, &self.launch())
    }

    /// Starts a plain node with the overrides put in as they are, as if nodebake had no opinion.
    pub fn start_unchecked(&self, overrides: &[Override]) -> Result<(), String> {
        assert_eq!(self.render(&[]).code, Some(0));
        let mut launch = self.launch();
        launch
            .mounts
            .push((self.project.path("out/etc/site"), "/etc/site".into()));
        let file = launch
            .flag("config")
            .map(|path| self.project.path(&format!("out{path}")));
        let read = |file| serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap();
        let mut config: Value = file.as_ref().map(read).unwrap_or_default();
        for change in overrides {
            match change {
                Override::Flag(name, value) => launch.args.push(format!("--{name}={value}")),
                Override::Field(path, value) => put(&mut config, path, value.clone()),
                Override::Gate(name, is_on)
                    if ["kubelet", "kube-proxy"].contains(&self.component) =>
                {
                    config["featureGates"][name] = json!(is_on)
                }
                Override::Gate(name, is_on) => {
                    launch.args.push(format!("--feature-gates={name}={is_on}"))
                }
            }
        }
        if let Some(file) = file {
            fs::write(file, config.to_string()).unwrap();
        }
        survives(&self.minor, &launch)
    }
}
