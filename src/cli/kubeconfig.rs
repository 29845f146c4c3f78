//! `nodebake kubeconfig`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use nodebake_core::error::refuse;
use nodebake_core::publish;
use nodebake_core::report::{Reporter, Warning};
use nodebake_core::values::{Endpoint, Lifetime, Line};

use super::state_inputs::StateInputs;
use crate::node::is_admin;
use crate::node::pki::{self, Authority, Pair, Signer, names};
use crate::node::state::{Renewal, RequiredCredentials, now, timestamp};
use crate::node::steps::kubeconfig;
use crate::spec::Pki;

const DEFAULT_USER_LIFETIME: Duration = Duration::from_secs(8 * 3600);

#[derive(clap::Args)]
pub struct Kubeconfig {
    /// Write the kubeconfig to this file, which only you can read, instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Replace an existing file
    #[arg(long)]
    force: bool,

    /// The API server's address [default: cluster.endpoint, cluster.vip, or else the first control-plane node]
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<Endpoint>,

    /// Issue the kubeconfig for this user instead of the admin; its certificate is not stored, and cannot be revoked
    #[arg(long, value_name = "NAME")]
    user: Option<Line>,

    /// A group that the --user belongs to (repeatable)
    #[arg(
        long = "group",
        visible_alias = "groups",
        value_name = "NAME",
        value_delimiter = ',',
        requires = "user"
    )]
    groups: Vec<Line>,

    /// How long the certificate of the --user is valid [default: 8h]
    #[arg(long, value_name = "TIME", requires = "user")]
    lifetime: Option<Lifetime>,

    #[command(flatten)]
    inputs: StateInputs,
}

impl Kubeconfig {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let project = self.inputs.open(report)?;
        let cluster = &project.cluster;
        let spec = &cluster.spec;
        if !cluster.has_static_bootstrap() {
            return Err(spec.fault(
                &["kubernetes", "bootstrap"],
                "kubeadm makes this cluster's CA; use the admin.conf that it writes",
            ));
        }
        // The state must exist already, as no running cluster would trust a newly created CA.
        if spec.pki.ca.is_none() {
            project.store.read_existing()?;
        }
        let server = (self.server.clone()).map_or_else(|| cluster.outside_endpoint(), Ok)?;
        let needs = RequiredCredentials::of(spec, &[])?;
        let needs = if self.user.is_some() {
            needs
        } else {
            needs.with_admin()
        };
        let renewal = if project.store.is_read_only() {
            Renewal::ExpiringBy(now())
        } else {
            Renewal::Due
        };
        let state = match &self.user {
            Some(_) => project.store.read()?.unwrap_or_default(),
            None => needs.satisfy(&project.store, renewal, report)?,
        };
        let ca = needs
            .trusted(&state, Authority::Cluster)
            .context("the state has no CA")?;
        let (user, pair) = match &self.user {
            Some(user) => (&**user, self.issue(user, &ca, &spec.pki, report)?),
            None => {
                let admin = state
                    .leaves
                    .get(names::ADMIN)
                    .context("the state has no admin certificate")?;
                (&*admin.request.common_name, admin.pair.clone())
            }
        };
        let text = kubeconfig::embedding(
            &spec.cluster.name,
            &server,
            &ca.cert,
            user,
            &pair.cert,
            &pair.key,
        )?;
        match &self.output {
            Some(path) => publish::write_file(path, text.as_bytes(), 0o600, self.force),
            None => Ok(out.write_all(text.as_bytes())?),
        }
    }

    fn issue(&self, user: &str, ca: &Pair, settings: &Pki, report: &dyn Reporter) -> Result<Pair> {
        let groups: Vec<_> = self.groups.iter().map(ToString::to_string).collect();
        if user.is_empty() || groups.iter().any(String::is_empty) {
            refuse!("--user and --group each need a name");
        }
        if is_admin(user, &groups) {
            let cause =
                "this user is an admin whose access cannot be revoked by changing RBAC roles";
            report.warn(Warning::new(
                "--user",
                cause,
                "use a group of your own, and bind a role to it",
            ));
        }
        report.warnings().check()?;
        let lifetime = self
            .lifetime
            .as_ref()
            .map_or(DEFAULT_USER_LIFETIME, |lifetime| lifetime.0);
        let pair = Signer::new(ca)?.issue_to_person(settings, user, &groups, lifetime, now())?;
        report.notice(&format!(
            "{user} may use this kubeconfig until {}, with the roles that are bound to that user or those groups",
            timestamp(pki::expiry(&pair.cert)?)
        ));
        Ok(pair)
    }
}
