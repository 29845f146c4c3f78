//! Static pods.

use anyhow::Result;
use nodebake_core::document::to_yaml;
use nodebake_core::oci::normalize;
use nodebake_core::plan::StaticPod;
use nodebake_core::plan::{Access, Effect, FileKind, OnChange, PartialContent, UnknownPart};
use nodebake_core::platform::OsFamily;
use nodebake_core::secrets::Secrecy;
use serde_json::{Value, json};

use super::volumes::Volumes;
use super::{Args, NamedPath, Overrides, Probes, merged};
use crate::node::Node;
use crate::node::steps::CIPHERS_ANNOTATION;
use crate::node::steps::{Context, Entries};
use crate::release::{Component, rules};
use crate::spec::{Config, Mount};

/// A digest of the files that a pod reads.
pub const INPUTS_ANNOTATION: &str = "nodebake/inputs";

/// One container on the host's network, in kube-system. It sees host paths under their own names.
pub struct Pod {
    name: String,
    image: String,
    command: Vec<String>,
    /// A command that must succeed first, with the same image and volumes.
    setup: Option<Vec<String>>,
    requests: Value,
    volumes: Volumes,
    /// The paths that the user's settings name.
    named: Vec<NamedPath>,
    probes: Option<Probes>,
    privileged: bool,
    variables: Vec<(String, String)>,
    annotations: Value,
    /// The secrecy of what the spec puts into the manifest itself.
    secrecy: Secrecy,
    /// What else must happen whenever this pod restarts.
    followers: OnChange,
}

impl Pod {
    pub fn new(name: &str, image: impl Into<String>, program: &str, args: &Args) -> Self {
        Self {
            name: name.into(),
            image: image.into(),
            command: command(&[program], args),
            setup: None,
            requests: json!({}),
            volumes: Volumes::default(),
            named: Vec::new(),
            probes: None,
            privileged: false,
            variables: Vec::new(),
            annotations: json!({}),
            secrecy: Secrecy::Public,
            followers: OnChange::NOTHING,
        }
    }

    /// Returns the pod of a Kubernetes component. The `overrides` must already be applied to `args`.
    pub fn of(cx: &Context, component: Component, args: &Args, overrides: &Overrides) -> Self {
        let name = component.to_string();
        let image = cx.node.images.of(component);
        Self::new(&name, image, &name, args)
            .with_named_paths(overrides.named_paths())
            .with_secrecy(cx.node.secrecy(&[component.section(), "extraArgs"]))
    }

    pub fn with_secrecy(mut self, secrecy: Secrecy) -> Self {
        self.secrecy = self.secrecy.and(secrecy);
        self
    }

    pub fn followed_by(self, followers: impl Into<OnChange>) -> Self {
        Self {
            followers: followers.into(),
            ..self
        }
    }

    pub fn with_named_paths(mut self, named: Vec<NamedPath>) -> Self {
        self.named.extend(named);
        self
    }

    pub fn annotated(mut self, key: &str, value: Option<String>) -> Self {
        self.annotations[key] = value.into();
        self
    }

    pub fn with_setup(self, words: &[&str], args: &Args) -> Self {
        Self {
            setup: Some(command(words, args)),
            ..self
        }
    }

    pub fn requests(self, cpu: &str, memory: &str) -> Self {
        Self {
            requests: json!({"cpu": cpu, "memory": memory}),
            ..self
        }
    }

    pub fn probes(self, probes: Option<Probes>) -> Self {
        Self { probes, ..self }
    }

    pub fn privileged(self) -> Self {
        Self {
            privileged: true,
            ..self
        }
    }

    /// Mounts the path `host` at `inside`. `kind` is a hostPath type; with an empty type the kubelet checks
    /// nothing.
    pub fn volume(mut self, host: &str, inside: &str, kind: &'static str, writable: bool) -> Self {
        self.volumes.add(host, inside, kind, writable);
        self
    }

    pub fn reads(self, files: impl IntoIterator<Item = String>) -> Self {
        files
            .into_iter()
            .fold(self, |pod, file| pod.volume(&file, &file, "File", false))
    }

    pub fn reads_directory(self, path: &str) -> Self {
        self.volume(path, path, "DirectoryOrCreate", false)
    }

    pub fn mounts(self, mounts: &[Mount]) -> Self {
        mounts
            .iter()
            .fold(self, |pod, Mount { path, at, writable }| {
                let kind = if *writable { "DirectoryOrCreate" } else { "" };
                pod.volume(path, at.as_ref().unwrap_or(path), kind, *writable)
            })
    }

    /// Gives the pod the node's CAs and proxy, for OIDC, webhooks and clouds.
    pub fn with_cas_and_proxy(mut self, node: &Node) -> Self {
        if node
            .spec
            .proxy
            .iter()
            .any(|proxy| proxy.serves_control_plane())
        {
            self.variables = node.proxy_variables();
            self = self.with_secrecy(node.proxy_secrecy());
        }
        let stores: &[_] = match node.os_family {
            OsFamily::Debian => &[
                "/etc/ssl/certs",
                "/usr/share/ca-certificates",
                "/usr/local/share/ca-certificates",
            ],
            OsFamily::Redhat => &["/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust"],
            OsFamily::Other => &["/etc/ssl/certs"],
        };
        stores
            .iter()
            .fold(self, |pod, store| pod.reads_directory(store))
    }

    /// Writes the manifest, and lists the pod among those that the node runs. Call this after adding the files
    /// that the pod reads.
    pub fn write(mut self, cx: &Context, out: &mut Entries, file_name: &str) -> Result<()> {
        self.volumes
            .mount_named(cx, &std::mem::take(&mut self.named));
        let manifest = format!("{}/{file_name}", cx.node.layout.manifests);
        let mut restart = OnChange::from(Effect::restart_pod(&self.name));
        restart.add(&self.followers);
        for volume in self.volumes.iter().filter(|volume| !volume.writable) {
            out.on_change_below(&volume.host, restart.clone());
        }
        out.outline.plan.pods.push(StaticPod {
            name: self.name.clone(),
            manifest: manifest.clone(),
            health: self.probes.as_ref().and_then(Probes::health),
        });
        restart.add(&Effect::ReadManifest.into());
        self.write_at(cx, &mut out.on_change(restart), &manifest)
    }

    /// Writes the manifest at any `path`, without listing the pod among those that the node runs.
    pub fn write_at(mut self, cx: &Context, out: &mut Entries, path: &str) -> Result<()> {
        self.volumes.mount_named(cx, &self.named);
        let (volumes, mounts) = self.volumes_and_mounts();
        let container = self.container(cx, &mounts);
        let setup = self.init_containers(&mounts);
        let confined = !self.privileged && cx.is_under_rule(&rules::SECCOMP_FIELD);
        let without_nulls = |value| merged(value, &Config::default());
        let unknown_input = self.volumes.unknown_input(cx, out.outline);
        if unknown_input.is_none() {
            self.annotations[INPUTS_ANNOTATION] = self.volumes.digest_of_inputs(cx, out)?.into();
        }
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.name,
                "namespace": "kube-system",
                "labels": {"k8s-app": self.name, "component": self.name},
                "annotations": self.annotations,
            },
            "spec": {
                "hostNetwork": true,
                "priorityClassName": "system-node-critical",
                "securityContext": confined.then(|| json!({"seccompProfile": {"type": "RuntimeDefault"}})),
                "initContainers": setup,
                "containers": [without_nulls(container)?],
                "volumes": volumes,
            },
        });
        out.outline.images.insert(normalize(&self.image));
        let pod = without_nulls(pod)?;
        match (unknown_input, self.secrecy) {
            (None, secrecy) | (_, secrecy @ Secrecy::Withheld(_)) => out.yaml(path, &pod, secrecy),
            (Some(reference), secrecy) => {
                let draft = PartialContent {
                    bytes: to_yaml(&pod)?.into(),
                    unknown: UnknownPart::Lines(&[
                        "annotations:",
                        INPUTS_ANNOTATION,
                        CIPHERS_ANNOTATION,
                    ]),
                };
                let kind = FileKind::of(&secrecy);
                out.draft(path, Access::root(0o600), kind, reference, Some(draft))
            }
        }
    }

    /// Returns the pod's `volumes`, and the `volumeMounts` of its containers.
    fn volumes_and_mounts(&self) -> (Vec<Value>, Vec<Value>) {
        let mut volumes = Vec::new();
        let mut mounts = Vec::new();
        for (index, volume) in self.volumes.iter().enumerate() {
            let name = format!("host-{index}");
            volumes.push(
                json!({"name": name, "hostPath": {"path": volume.host, "type": volume.kind}}),
            );
            mounts.push(
                json!({"name": name, "mountPath": volume.inside, "readOnly": !volume.writable}),
            );
        }
        (volumes, mounts)
    }

    fn container(&self, cx: &Context, mounts: &[Value]) -> Value {
        let variables = self
            .variables
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
        let mut container = json!({
            "name": self.name,
            "env": (!self.variables.is_empty()).then(|| Vec::from_iter(variables)),
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": self.command,
            "resources": {"requests": self.requests},
            "securityContext": self.privileged.then(|| json!({"privileged": true})),
            "volumeMounts": mounts,
        });
        if let Some(probes) = &self.probes {
            nodebake_core::document::merge_patch(&mut container, &probes.fields(cx));
        }
        container
    }

    fn init_containers(&self, mounts: &[Value]) -> Option<Value> {
        self.setup.as_ref().map(|command| {
            json!([{
                "name": format!("{}-setup", self.name),
                "image": self.image,
                "imagePullPolicy": "IfNotPresent",
                "command": command,
                "volumeMounts": mounts,
            }])
        })
    }
}

/// Returns the container's command, with each `$` doubled. The kubelet would expand `$(NAME)`, and reads `$$`
/// as one dollar sign.
fn command(words: &[&str], args: &Args) -> Vec<String> {
    let words = words.iter().map(ToString::to_string).chain(args.words());
    words.map(|word| word.replace('$', "$$")).collect()
}
