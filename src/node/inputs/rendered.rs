//! What Helm has rendered, and the files that it becomes on a node.

use anyhow::Result;
use nodebake_core::document::manifest::text;
use nodebake_core::document::to_yaml;
use serde_json::Value;

use crate::node::state::Generated;

pub struct Rendered {
    /// The add-on's unique ID in the cluster, such as `NAMESPACE/RELEASE`.
    pub id: String,
    /// Where the objects go that name no namespace.
    pub namespace: Option<String>,
    /// The Namespace object for `namespace`, unless the cluster or another add-on has it.
    pub own_namespace: Option<Value>,
    pub documents: Vec<RenderedDocument>,
    /// The values in `documents` that come out differently each time.
    pub generated: Option<Generated>,
}

pub struct RenderedDocument {
    pub text: String,
    pub value: Value,
}

/// When a chart's hook runs. Helm's other events have no counterpart on a node.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Install,
    Upgrade,
}

impl Event {
    const ALL: [Self; 2] = [Self::Install, Self::Upgrade];

    /// The ending of the file that holds this event's Jobs.
    fn ending(self) -> &'static str {
        match self {
            Self::Install => "on-install",
            Self::Upgrade => "on-upgrade",
        }
    }

    fn fires(self, object: &Value) -> bool {
        let suffix = match self {
            Self::Install => "-install",
            Self::Upgrade => "-upgrade",
        };
        let mut hooks = hooks(object).into_iter().flat_map(|hooks| hooks.split(','));
        hooks.any(|hook| hook.trim().ends_with(suffix))
    }
}

fn hooks(object: &Value) -> Option<&str> {
    text(object, "/metadata/annotations/helm.sh~1hook")
}

/// Whether the node applies the object. It skips hooks that Helm runs only to delete, roll back or
/// test.
pub fn is_applied(object: &Value) -> bool {
    hooks(object).is_none() || Event::ALL.iter().any(|event| event.fires(object))
}

/// Whether the object is a hook's Job or Pod, which cannot be changed in place and runs only when it is
/// made.
fn runs_once(object: &Value) -> bool {
    hooks(object).is_some() && matches!(text(object, "/kind"), Some("Job" | "Pod"))
}

impl Rendered {
    /// The ending and the text of each file. `settled` has the documents with the state's generated values.
    pub fn files(&self, settled: Option<&[Value]>) -> Result<Vec<(&'static str, String)>> {
        let mut texts = Vec::new();
        for (index, document) in self.documents.iter().enumerate() {
            let varies = self
                .generated
                .as_ref()
                .is_some_and(|generated| generated.varies(index));
            texts.push(match settled.and_then(|values| values.get(index)) {
                Some(value) if varies => to_yaml(value)?,
                _ => document.text.clone(),
            });
        }
        let chosen = |choose: &dyn Fn(&Value) -> bool| -> Vec<&str> {
            let pairs = self.documents.iter().zip(&texts);
            pairs
                .filter(|(document, _)| choose(&document.value))
                .map(|(_, text)| text.as_str())
                .collect()
        };

        let mut hook_files = Vec::new();
        for event in Event::ALL {
            let jobs = chosen(&|object| runs_once(object) && event.fires(object));
            if !jobs.is_empty() {
                hook_files.push((event.ending(), jobs.join("---\n")));
            }
        }
        // `nodebake-apply` reads these two lines.
        let mut heading = String::new();
        if let Some(namespace) = &self.namespace {
            heading += &format!("# namespace: {namespace}\n");
        }
        if !hook_files.is_empty() {
            heading += &format!("# hooks: nodebake-chart.{}\n", self.id.replace('/', "."));
        }
        let namespace = self.own_namespace.as_ref().map(to_yaml).transpose()?;
        let mut parts = vec![heading.as_str()];
        parts.extend(namespace.as_deref());
        parts.extend(chosen(&|object| !runs_once(object)));

        let mut files = vec![("yaml", parts.join("---\n"))];
        files.extend(hook_files);
        Ok(files)
    }
}
