//! One result for all the clusters of `--each`.

use std::io::Write;

use anyhow::Result;
use console::style;
use nodebake_core::report::Reporter;
use serde_json::{Value, json};

use super::with_warnings;
use crate::job::{Site, Sites};

/// Has `print` show what was done, unless the only cluster has failed. With `--each` it is given each one's outcome.
pub fn conclude(sites: Sites, print: impl FnOnce(Value) -> Result<()>) -> Result<()> {
    let outcome = |site: &Site| {
        let errors = site.errors();
        json!({"cluster": site.name, "spec": site.spec, "errors": errors.unwrap_or_default()})
    };
    match sites.are_several {
        true => {
            let printed = print(sites.all.iter().map(outcome).collect());
            sites.finish().and(printed)
        }
        false => sites.finish().and_then(|()| print(Value::Null)),
    }
}

pub fn print_document(
    out: &mut dyn Write,
    mut document: Value,
    clusters: Value,
    report: &dyn Reporter,
) -> Result<()> {
    nodebake_core::document::merge_patch(&mut document, &json!({"clusters": clusters}));
    Ok(writeln!(out, "{:#}", with_warnings(document, report))?)
}

/// For a command whose result is one cluster's. With `--each`, each has a heading, or its place in the JSON.
pub fn print_each(
    sites: Sites,
    is_json: bool,
    out: &mut dyn Write,
    mut work: impl FnMut(&Site, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let (are_several, mut documents) = (sites.are_several, Vec::new());
    for site in &sites.all {
        let mut document = Vec::new();
        site.attempt(|| {
            if are_several && !is_json {
                writeln!(out, "{}", style(format!("== {}", site.name)).bold())?;
            }
            work(
                site,
                if are_several && is_json {
                    &mut document
                } else {
                    &mut *out
                },
            )?;
            site.report().warnings().check()
        });
        documents.push(serde_json::from_slice(&document).unwrap_or(Value::Null));
    }
    conclude(sites, |mut clusters| {
        let Some(all) = clusters.as_array_mut().filter(|_| is_json) else {
            return Ok(());
        };
        for (cluster, document) in all.iter_mut().zip(documents).filter(|it| it.1.is_object()) {
            nodebake_core::document::merge_patch(cluster, &document);
        }
        Ok(writeln!(
            out,
            "{:#}",
            json!({"version": 1, "clusters": clusters})
        )?)
    })
}
