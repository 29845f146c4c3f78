//! One result for all the clusters of `--each`.

use std::io::Write;

use anyhow::Result;
use console::style;
use nodebake_core::report::Reporter;
use serde_json::{Value, json};

use crate::job::{ClusterRun, Clusters, FailedClusters};

/// Calls `print` to show the results, and fails if any cluster failed. Without `--each`, a failure
/// prints nothing. With `--each`, `print` is given each cluster's name, spec and errors.
pub fn conclude(
    clusters: &Clusters,
    failed: FailedClusters,
    print: impl FnOnce(Value) -> Result<()>,
) -> Result<()> {
    if !clusters.are_listed() {
        return clusters.finish(failed).and_then(|()| print(Value::Null));
    }
    let outcome = |cluster: &ClusterRun| {
        let errors = failed.messages(cluster);
        json!({"cluster": cluster.label(), "spec": cluster.spec(), "errors": errors})
    };
    let printed = print(clusters.all.iter().map(outcome).collect());
    clusters.finish(failed).and(printed)
}

/// Prints a JSON result, with the run's warnings and the `outcomes` of the clusters of `--each`.
pub fn print_document(
    out: &mut dyn Write,
    mut document: Value,
    outcomes: Value,
    report: &dyn Reporter,
) -> Result<()> {
    nodebake_core::document::merge_patch(&mut document, &json!({"clusters": outcomes}));
    Ok(writeln!(out, "{:#}", with_warnings(document, report))?)
}

/// Runs `work` for each cluster. With `--each`, each cluster's output gets a heading, or an entry
/// in the JSON list `clusters`.
pub fn print_each(
    clusters: &Clusters,
    is_json: bool,
    out: &mut dyn Write,
    mut work: impl FnMut(&ClusterRun, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut documents = Vec::new();
    let mut failed = FailedClusters::default();
    for cluster in &clusters.all {
        let mut document = Vec::new();
        let printed = cluster.attempt(|| {
            match cluster.name() {
                None => work(cluster, out)?,
                Some(_) if is_json => work(cluster, &mut document)?,
                Some(name) => {
                    writeln!(out, "{}", style(format!("== {name}")).bold())?;
                    work(cluster, out)?;
                }
            }
            cluster.report().warnings().check()
        });
        if let Err(error) = printed {
            failed.add(error);
        }
        documents.push(serde_json::from_slice(&document).unwrap_or(Value::Null));
    }
    conclude(clusters, failed, |mut outcomes| {
        let Some(all) = outcomes.as_array_mut().filter(|_| is_json) else {
            return Ok(());
        };
        for (outcome, document) in all.iter_mut().zip(documents) {
            if document.is_object() {
                nodebake_core::document::merge_patch(outcome, &document);
            }
        }
        let whole = json!({"version": 1, "clusters": outcomes});
        Ok(writeln!(out, "{whole:#}")?)
    })
}

fn with_warnings(mut result: Value, report: &dyn Reporter) -> Value {
    if let Some(result) = result.as_object_mut() {
        result.insert(
            "warnings".into(),
            serde_json::json!(report.warnings().all()),
        );
    }
    result
}
