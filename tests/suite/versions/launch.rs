//! How a rendered node would start each component: its arguments, and the files that it would see.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

#[derive(Clone)]
pub struct Launch {
    /// The program's name, such as `kube-proxy`.
    pub component: String,
    pub args: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Paths in the overlay, and where the component sees each.
    pub mounts: Vec<(PathBuf, String)>,
}

/// The files of a folder, which may be missing.
fn sorted_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

impl Launch {
    /// The kubelet and the Kubernetes static pods of an overlay directory.
    pub fn all(overlay: &Path) -> Vec<Self> {
        let paths = sorted_files(&overlay.join("etc/kubernetes/manifests"));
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
        let units = overlay.join("etc/systemd/system");
        let mut files = vec![units.join("kubelet.service")];
        files.extend(sorted_files(&units.join("kubelet.service.d")));
        let texts = files.iter().map(|file| fs::read_to_string(file).unwrap());
        let unit = texts.collect::<String>().replace("\\\n", " ");
        let values = |key: &'static str| unit.lines().filter_map(move |l| l.strip_prefix(key));

        let mut assignments: Vec<_> = values("Environment=").map(str::to_owned).collect();
        for file in values("EnvironmentFile=") {
            let path = overlay.join(file.trim_start_matches(['-', '/']));
            assignments.extend(fs::read_to_string(path));
        }
        let mut environment = BTreeMap::new();
        for assignment in assignments
            .iter()
            .flat_map(|text| shlex::split(text).unwrap())
        {
            let (name, value) = assignment.split_once('=').unwrap();
            environment.insert(name.to_owned(), value.to_owned());
        }
        // systemd splits `$NAME` into words, minding the quotes inside it.
        let expand = |word: String| match word.strip_prefix('$') {
            Some(name) => shlex::split(environment.get(name).map_or("", |v| v)).unwrap(),
            None => vec![word],
        };
        let command = shlex::split(values("ExecStart=").next_back().unwrap()).unwrap();
        assert!(command[0].ends_with("/kubelet"), "{command:?}");
        let mounts = ["etc", "var/lib/kubelet"].map(|dir| (overlay.join(dir), format!("/{dir}")));
        Self {
            component: "kubelet".into(),
            args: command.into_iter().skip(1).flat_map(expand).collect(),
            environment,
            mounts: mounts
                .into_iter()
                .filter(|(source, _)| source.exists())
                .collect(),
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
        let variables = items(&container["env"]).into_iter();
        let variables = variables.filter(|variable| variable["value"].is_string());
        Self {
            environment: variables
                .map(|variable| (text(&variable["name"]), text(&variable["value"])))
                .collect(),
            component: program.rsplit('/').next().unwrap().to_owned(),
            args: words.collect(),
            // The mounts that the overlay lacks come from the base, or are made at boot.
            mounts: mounts.filter(|(source, _)| source.exists()).collect(),
        }
    }
}
