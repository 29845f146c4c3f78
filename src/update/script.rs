//! The script in a bundle.

use anyhow::Result;
use serde_json::json;

use crate::node::Node;
use crate::node::needs::Duties;
use crate::pki::{self, Authority, names};
use crate::plan::{Action, Content, Plan};
use crate::platform::InitSystem;
use crate::record::Record;
use crate::release::ETCD_PATCH_BEFORE_3_6;
use crate::spec::Runtime;
use crate::steps::{BRIDGE_TEMPLATE, CIPHERS_ANNOTATION, site_values};
use crate::templates::Templates;

pub struct Script<'a> {
    pub node: &'a Node<'a>,
    pub plan: &'a Plan,
    /// Whether every step ran, so that what the Plan lacks is no longer wanted.
    pub is_whole: bool,
}

impl Script<'_> {
    pub fn render(&self, templates: &Templates) -> Result<String> {
        let (node, layout) = (self.node, &self.node.layout);
        let kubectl = super::kubectl(node);
        let carries_kubectl = self.content(&kubectl).is_some();
        let ca_key_id = match self.content(&layout.ca()) {
            Some(Content::Bytes(ca)) => pki::key_id(ca)?,
            _ => None,
        };
        let mut trust = vec![names::SERVICE_ACCOUNT.to_owned()];
        trust.extend(Authority::trusted_by(node).map(|it| it.to_string()));
        let has_etcd = self.content(&layout.program("nodebake-etcd")).is_some();
        let mut api_servers = Vec::from_iter(node.cluster.api_servers().map(|it| it.url()));
        api_servers.extend(node.shared().shared_endpoint().iter().map(|it| it.url()));
        let duties = Duties::of(node);
        let programs = duties.site_programs().filter(|_| self.is_whole);
        let values = json!({
            "node": node.name,
            "paths": layout,
            "record": Record::path(node.spec.os),
            "is_whole": self.is_whole,
            "control_plane": node.spec.is_control_plane(),
            "generic": node.spec.is_generic(),
            "by_token": node.spec.joins_by_token(),
            "systemd": node.init_system == InitSystem::Systemd,
            "runtime": if node.spec.runtime.is_docker() { Runtime::Docker } else { node.spec.runtime },
            "boot_paths": super::BOOT_PATHS,
            "bridge_template": BRIDGE_TEMPLATE,
            "pods": self.plan.pods,
            "carries_kubectl": carries_kubectl,
            "kubectl": if carries_kubectl { kubectl } else { layout.program("kubectl") },
            "kubelet_certs": node.kubelet_cert_dir(),
            // Every certificate holds the empty text.
            "ca_key_id": ca_key_id.unwrap_or_default(),
            "trust": trust,
            "api_servers": api_servers,
            "site": site_values(),
            "site_programs": Vec::from_iter(programs.map(|it| (it.thing.to_string(), it.effect))),
            "annotation": CIPHERS_ANNOTATION,
            "minor": node.version.minor,
            "etcd_minor": node.etcd_version().filter(|_| has_etcd).map(|it| it.minor),
            "last_etcd_patch": ETCD_PATCH_BEFORE_3_6,
        });
        templates.render("update", &values)
    }

    fn content(&self, wanted: &str) -> Option<&Content> {
        self.plan.actions().find_map(|action| match action {
            Action::File { path, content, .. } if path.as_str() == wanted => Some(content),
            _ => None,
        })
    }
}
