//! `nodebake kubeconfig`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::certs::StateInputs;
use crate::pki::{Authority, names};
use crate::publish;
use crate::report::Reporter;
use crate::state::{Needs, Renewal, now};
use crate::steps::kubeconfig;
use crate::values::Endpoint;

#[derive(clap::Args)]
pub struct Kubeconfig {
    /// Write it to this file, which only you can read, and not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Replace an existing file
    #[arg(long)]
    force: bool,

    /// Where the API is [default: cluster.endpoint, or else the first control-plane node]
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<Endpoint>,

    #[command(flatten)]
    inputs: StateInputs,
}

impl Kubeconfig {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let project = self.inputs.open(report)?;
        let (cluster, spec) = (&project.cluster, &project.cluster.spec);
        if !cluster.is_static() {
            return Err(spec.fault(
                &["kubernetes", "bootstrap"],
                "kubeadm makes this cluster's CA; use the admin.conf that it writes",
            ));
        }
        // A CA made now would be of no cluster that exists.
        if spec.pki.ca.is_none() {
            project.store.read_existing()?;
        }
        let server = self.server.map_or_else(|| cluster.outside_endpoint(), Ok)?;
        let needs = Needs::of(spec, &[])?.with_admin();
        let renewal = match project.store.is_read_only() {
            true => Renewal::ExpiringBy(now()),
            false => Renewal::Due,
        };
        let state = needs.satisfy(&project.store, renewal, report)?;
        let ca = needs
            .trusted(&state, Authority::Cluster)
            .context("the state has no CA")?;
        let admin = state
            .leaves
            .get(names::ADMIN)
            .context("the state has no admin certificate")?;
        let user = &admin.request.common_name;
        let text = kubeconfig::embedding(
            &spec.cluster.name,
            &server,
            &ca.cert,
            user,
            &admin.pair.cert,
            &admin.pair.key,
        )?;
        match &self.output {
            Some(path) => publish::write_file(path, text.as_bytes(), 0o600, self.force),
            None => Ok(out.write_all(text.as_bytes())?),
        }
    }
}
