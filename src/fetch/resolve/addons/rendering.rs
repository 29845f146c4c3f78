//! An add-on that Helm renders, by itself or through kustomize.

use std::process::Command;

use anyhow::Result;
use nodebake_core::document::manifest::{self, Document};
use nodebake_core::error::refuse;
use nodebake_core::publish::Scratch;
use serde_json::Value;

use super::item::{Apis, Item};
use crate::node::inputs::manifests::{self, Addon, Manifest};
use crate::node::inputs::rendered::{Rendered, RenderedDocument, is_applied};
use crate::node::state::Generated;

/// A command that renders an add-on. It lacks only the list of APIs, which depends on the other
/// add-ons.
pub struct Renderer {
    pub name: String,
    /// The name of the add-on in messages.
    pub source: String,
    pub id: String,
    pub namespace: Option<String>,
    pub program: &'static str,
    pub arguments: Vec<std::ffi::OsString>,
    /// The program's flag for one API.
    pub api_flag: &'static str,
    /// This folder holds the files that the arguments name.
    pub scratch: Scratch,
}

impl Renderer {
    pub fn run(&self, item: &Item, apis: &Apis) -> Result<String> {
        let mut command = Command::new(self.program);
        command.args(&self.arguments);
        let stated = item.source.api_versions.iter().map(|api| &**api);
        for api in apis.iter().map(String::as_str).chain(stated) {
            command.arg(format!("{}={api}", self.api_flag));
        }
        // Nothing here may ask the cluster that the user happens to be logged in to.
        command.env("KUBECONFIG", self.scratch.path().join("none"));
        item.run(&mut command)
    }

    /// `first` and `second` are two runs with the same APIs.
    pub fn addon(&self, item: &Item, first: &str, second: &str) -> Result<Addon> {
        let documents = self.applied_documents(item, first)?;
        if documents.is_empty() {
            refuse!(
                "{}: with these values {} has no object; change them, or remove it",
                item.place,
                self.source
            );
        }
        let values = |documents: &[Document]| -> Vec<Value> {
            documents
                .iter()
                .map(|document| document.value.clone())
                .collect()
        };
        let generated = if first == second {
            None
        } else {
            Generated::between(
                &self.id,
                values(&documents),
                &values(&self.applied_documents(item, second)?),
            )
        };
        let objects = manifests::objects(&documents)?;
        let own = |document: Document| RenderedDocument {
            text: document.text.to_owned(),
            value: document.value,
        };
        let rendered = Rendered {
            id: self.id.clone(),
            namespace: self.namespace.clone(),
            own_namespace: None,
            documents: documents.into_iter().map(own).collect(),
            generated,
        };
        Ok(Addon {
            objects,
            ..item.addon(&self.name, Manifest::Rendered(rendered))
        })
    }

    fn applied_documents<'a>(&self, item: &Item, text: &'a str) -> Result<Vec<Document<'a>>> {
        let mut documents = manifest::documents(text, &format!("{}: {}", item.place, self.source))?;
        documents.retain(|document| is_applied(&document.value));
        Ok(documents)
    }
}

/// What reading one source gives.
pub enum Prepared {
    Read(Vec<Addon>),
    ToRender(Renderer),
}
