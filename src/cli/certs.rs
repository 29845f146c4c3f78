//! `nodebake certs`.

use std::io::Write;

use anyhow::Result;
use nodebake_core::facts::BaseFacts;
use nodebake_core::report::{Recorder, Reporter};
use nodebake_core::values::Lifetime;
use serde::Serialize;
use time::OffsetDateTime;

use super::clusters::print_each;
use super::printing::{Printing, print_json};
use super::rotate::{Rotate, next_steps};
use super::state_inputs::{self, StateInputs};
use crate::fetch::CacheMode;
use crate::job::{Clusters, Each, Inputs, Loaded, Project};
use crate::node::pki::{self, Authority};
use crate::node::state::{Keys, Renewal, RequiredCredentials, State, now, timestamp};
use crate::spec::load::Secrets;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Certs {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    list: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    printing: Printing,

    #[command(flatten)]
    each: Each,

    #[command(flatten)]
    inputs: StateInputs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List each certificate in the state, with its expiry (the default)
    List(Common),
    /// Create all of the spec's state ahead of time: CAs, certificates and token
    Issue(Common),
    /// Reissue leaf certificates with new keys, from the same CAs; Helm charts regenerate their certificates too
    Renew {
        /// Renew only this node's certificates
        #[arg(short, long, value_name = "NAME")]
        node: Option<String>,

        /// Renew only the certificates that expire within this time, such as 30d
        #[arg(long, value_name = "TIME")]
        within: Option<Lifetime>,

        #[command(flatten)]
        common: Common,
    },
    /// Go to the next of the three phases that replace the CAs and the service-account key
    RotateCa {
        /// Replace only these keys; the choice is made in the first phase [default: both]
        #[arg(long, value_enum, value_name = "KEYS")]
        only: Option<Keys>,

        #[command(flatten)]
        rotate: Rotate,

        #[command(flatten)]
        common: Common,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    /// This is `chart` for a certificate that a Helm chart has made.
    authority: String,
    expires: String,
    days_left: i64,
    /// The certificate is for a node or a setting that the spec no longer has, and is still accepted.
    orphaned: bool,
}

impl Certs {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let action = self.action.unwrap_or(Action::List(self.list));
        let (Action::List(common)
        | Action::Issue(common)
        | Action::Renew { common, .. }
        | Action::RotateCa { common, .. }) = &action;
        let clusters = Clusters::new(&common.each.each, &common.inputs.inputs(), report);
        let is_json = common.printing.json;
        print_each(&clusters, is_json, out, |cluster, out| {
            action.run(&cluster.inputs, is_json, cluster.report(), out)
        })
    }
}

impl Action {
    fn run(
        &self,
        inputs: &Inputs,
        is_json: bool,
        report: &dyn Reporter,
        out: &mut dyn Write,
    ) -> Result<()> {
        let project = state_inputs::open(inputs, report)?;
        let Project { cluster, store, .. } = &project;
        let nodes = project.nodes(&project.names(), BaseFacts::NoBase)?;
        let mut needs =
            RequiredCredentials::of(&cluster.spec, &nodes)?.with_token(cluster.has_token_joins);
        if cluster.has_static_bootstrap() {
            needs = needs.with_admin();
        }
        let state = match self {
            Action::List(_) => store.read_existing()?,
            Action::Issue(_) => {
                add_charts(&mut needs, &project, inputs, report)?;
                let state = needs.satisfy(store, Renewal::Due, report)?;
                // An expired token fails a pipeline here, rather than later in each of its bake
                // jobs.
                if nodes.iter().any(|node| node.holds_token())
                    && let Some(token) = &state.token
                {
                    token.check_expiry(&Recorder::default())?;
                }
                // A pipeline that bakes with --read-only-state has only this command to write the
                // state.
                project.report_conflicts(&state, &[], report);
                project.remember(&state, &[], report);
                state
            }
            Action::Renew { node, within, .. } => {
                if !store
                    .read_existing()?
                    .charts
                    .certificate_expiries()?
                    .is_empty()
                    && node.is_none()
                {
                    add_charts(&mut needs, &project, inputs, report)?;
                }
                let by = |time: &Lifetime| Renewal::ExpiringBy(now() + time.0);
                let one = |name| {
                    RequiredCredentials::of(
                        &cluster.spec,
                        &[cluster.node(name, BaseFacts::NoBase)?],
                    )
                };
                let one = node.as_deref().map(one).transpose()?;
                let renewal = within.as_ref().map_or(Renewal::All, by);
                (one.as_ref().unwrap_or(&needs)).satisfy(store, renewal, report)?
            }
            Action::RotateCa { rotate, only, .. } => rotate.run(&project, &needs, *only, report)?,
        };
        if let (Some(rotation), Action::List(_)) = (&state.rotation, self) {
            report.notice(next_steps(rotation.phase, rotation.cipher.is_some()));
        }
        if let Some(token) = &state.token {
            report.notice(&token.expiry_notice());
        }
        let rows = rows(&needs, &state)?;
        if is_json {
            return print_json(out, "certificates", rows, report);
        }
        print_table(&rows, report, out)
    }
}

fn print_table(rows: &[Row], report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
    let width = rows.iter().map(|row| row.name.len());
    let width = width.fold("NAME".len(), usize::max);
    writeln!(
        out,
        "{:width$}  {:14}  {:20}  DAYS LEFT",
        "NAME", "CA", "EXPIRES"
    )?;
    for row @ Row { name, expires, .. } in rows {
        let authority = &row.authority;
        let days = row.days_left;
        let note = if row.orphaned { "  (orphaned)" } else { "" };
        writeln!(
            out,
            "{name:width$}  {authority:14}  {expires}  {days}{note}"
        )?;
    }
    if rows.iter().any(|row| row.orphaned) {
        report.notice("an orphaned certificate, whose node or setting is no longer in the spec, is accepted until it expires; to revoke its access, run `nodebake certs rotate-ca`");
    }
    Ok(())
}

/// Renders the spec's charts, whose generated passwords and certificates are in the state too.
fn add_charts(
    needs: &mut RequiredCredentials,
    project: &Project,
    inputs: &Inputs,
    report: &dyn Reporter,
) -> Result<()> {
    let cluster = &project.cluster;
    let mut addons = cluster.spec.cluster.addons.iter();
    if cluster.plugin_chart().is_none()
        && !addons.any(|addon| addon.chart.is_some() || addon.kustomize.is_some())
    {
        return Ok(());
    }
    // The charts' values may hold secrets, which `project` has not read.
    let with_secrets = Project::open(inputs, Secrets::Read, report)?;
    with_secrets.cluster.spec.check_secrets(&[])?;
    let names = cluster
        .control_planes
        .iter()
        .map(|member| member.name.clone());
    let loaded = Loaded::new(&with_secrets, names.collect(), report)?;
    needs.keep_charts(loaded.with_addons(CacheMode::Use)?.charts());
    Ok(())
}

fn rows(needs: &RequiredCredentials, state: &State) -> Result<Vec<Row>> {
    let row = |name: String, authority, expires: OffsetDateTime, orphaned| Row {
        name,
        authority,
        expires: timestamp(expires),
        days_left: (expires - now()).whole_days(),
        orphaned,
    };
    let mut rows = Vec::new();
    for authority in Authority::ALL {
        if let Some(pair) = needs.authority(state, authority) {
            let expires = pki::expiry(&pair.cert)?;
            rows.push(row(
                authority.to_string(),
                authority.to_string(),
                expires,
                false,
            ));
        }
    }
    for (id, leaf) in &state.leaves {
        let orphaned = !needs.has_leaf(id);
        rows.push(row(
            id.clone(),
            leaf.request.authority.to_string(),
            leaf.expires,
            orphaned,
        ));
    }
    for (name, expires) in state.charts.certificate_expiries()? {
        rows.push(row(name, "chart".into(), expires, false));
    }
    Ok(rows)
}
