//! How a rendered node would start each component: its arguments, and the files that it would see.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub struct Launch {
    /// The program's name, such as `kube-proxy`.
    pub component: String,
    pub args: Vec<String>,
    /// Paths in the overlay, and where the component sees each.
    pub mounts: Vec<(PathBuf, String)>,
}

impl Launch {
    /// The kubelet and the Kubernetes static pods of an overlay directory.
    pub fn all(overlay: &Path) -> Vec<Self> {
        let manifests = fs::read_dir(overlay.join("etc/kubernetes/manifests")).unwrap();
        let mut paths: Vec<_> = manifests.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let pods = paths.iter().map(|path| Self::static_pod(overlay, path));
        let mut all = vec![Self::kubelet(overlay)];
        all.extend(pods.filter(|pod| pod.component.starts_with("kube-")));
        all
    }

    /// The last value of a flag that is written as `--flag=value`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        let prefix = format!("--{name}=");
        (self.args.iter().rev()).find_map(|arg| arg.strip_prefix(&prefix))
    }

    fn kubelet(overlay: &Path) -> Self {
        let unit = fs::read_to_string(overlay.join("etc/systemd/system/kubelet.service")).unwrap();
        let unit = unit.replace("\\\n", " ");
        let values = |key: &'static str| unit.lines().filter_map(move |l| l.strip_prefix(key));

        let mut environment = BTreeMap::new();
        for file in values("EnvironmentFile=") {
            let path = overlay.join(file.trim_start_matches(['-', '/']));
            let text = fs::read_to_string(path).unwrap_or_default();
            for assignment in shlex::split(&text).unwrap() {
                let (name, value) = assignment.split_once('=').unwrap();
                environment.insert(name.to_owned(), value.to_owned());
            }
        }
        // systemd splits `$NAME` into words, minding the quotes inside it.
        let expand = |word: String| match word.strip_prefix('$') {
            Some(name) => shlex::split(environment.get(name).map_or("", |v| v)).unwrap(),
            None => vec![word],
        };
        let command = shlex::split(values("ExecStart=").next().unwrap()).unwrap();
        assert!(command[0].ends_with("/kubelet"), "{command:?}");
        Self {
            component: "kubelet".into(),
            args: command.into_iter().skip(1).flat_map(expand).collect(),
            mounts: vec![(overlay.join("etc"), "/etc".into())],
        }
    }

    fn static_pod(overlay: &Path, manifest: &Path) -> Self {
        let pod: Value = serde_saphyr::from_str(&fs::read_to_string(manifest).unwrap()).unwrap();
        let container = &pod["spec"]["containers"][0];
        let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap().to_owned();

        let mut words = [&container["command"], &container["args"]]
            .into_iter()
            .flat_map(items)
            .map(|word| text(&word).replace("$(NODE_NAME)", "clone"));
        let program = words.next().unwrap_or_default();

        let volumes = items(&pod["spec"]["volumes"]);
        let mounts = items(&container["volumeMounts"]).into_iter().map(|mount| {
            let volume = volumes.iter().find(|v| v["name"] == mount["name"]).unwrap();
            let source = text(&volume["hostPath"]["path"]);
            // The kubelet would create this folder.
            if volume["hostPath"]["type"] == "DirectoryOrCreate" && mount["readOnly"] == false {
                fs::create_dir_all(overlay.join(&source[1..])).unwrap();
            }
            (overlay.join(&source[1..]), text(&mount["mountPath"]))
        });
        Self {
            component: program.rsplit('/').next().unwrap().to_owned(),
            args: words.collect(),
            // The mounts that the overlay lacks come from the base, or are made at boot.
            mounts: mounts.filter(|(source, _)| source.exists()).collect(),
        }
    }
}
