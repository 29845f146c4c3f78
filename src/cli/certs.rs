//! `nodebake certs`.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use time::OffsetDateTime;

use super::{Printing, print_json};
use crate::facts::BaseFacts;
use crate::job::{Inputs, Project};
use crate::load::Layers;
use crate::pki::{self, Authority};
use crate::report::Reporter;
use crate::state::{Needs, Renewal, State, StateOptions, now, timestamp};
use crate::values::Lifetime;

/// What the commands that only touch the state take.
#[derive(clap::Args)]
pub struct StateInputs {
    #[command(flatten)]
    layers: Layers,

    #[command(flatten)]
    state: StateOptions,
}

impl StateInputs {
    pub fn open(self, report: &dyn Reporter) -> Result<Project> {
        Project::open(
            &Inputs {
                layers: self.layers,
                state: self.state,
                ..Inputs::default()
            },
            report,
        )
    }
}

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
    inputs: StateInputs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List each certificate in the state, with its expiry (the default)
    List(Common),
    /// Create all of the spec's state ahead of time: CAs, certificates and token
    Issue(Common),
    /// Issue leaf certificates again, with new keys, from the same CAs
    Renew {
        /// Only this node's
        #[arg(short, long, value_name = "NAME")]
        node: Option<String>,

        /// Only those that expire within this time, such as 30d
        #[arg(long, value_name = "TIME")]
        within: Option<Lifetime>,

        #[command(flatten)]
        common: Common,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    authority: Authority,
    expires: String,
    days_left: i64,
}

impl Certs {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let (common, node, renewal) = match self.action.unwrap_or(Action::List(self.list)) {
            Action::List(common) => (common, None, None),
            Action::Issue(common) => (common, None, Some(Renewal::None)),
            Action::Renew {
                node,
                within,
                common,
            } => (
                common,
                node,
                Some(within.map_or(Renewal::All, |time| Renewal::ExpiringBy(now() + time.0))),
            ),
        };
        let project = common.inputs.open(report)?;
        let (cluster, store) = (&project.cluster, &project.store);
        let nodes = project.nodes(&project.one_or_all(node.as_deref()), BaseFacts::NoBase)?;
        let mut needs = Needs::of(&cluster.spec, &nodes)?.with_token(cluster.has_token_joins);
        if node.is_none() && cluster.is_static() {
            needs = needs.with_admin();
        }
        let state = match renewal {
            None => store.read_existing()?,
            Some(Renewal::None) => needs.satisfy(store, Renewal::None, report)?,
            Some(renewal) => store
                .read_existing()
                .and_then(|_| needs.satisfy(store, renewal, report))?,
        };
        if let Some(token) = &state.token {
            report.notice(&token.expiry_notice());
        }
        let rows = rows(&needs, &state)?;
        if common.printing.json {
            return print_json(out, "certificates", rows);
        }
        let width = rows.iter().map(|row| row.name.len());
        let width = width.fold("NAME".len(), usize::max);
        writeln!(
            out,
            "{:width$}  {:14}  {:20}  DAYS LEFT",
            "NAME", "CA", "EXPIRES"
        )?;
        for row @ Row { name, expires, .. } in &rows {
            let (authority, days) = (row.authority, row.days_left);
            writeln!(out, "{name:width$}  {authority:14}  {expires}  {days}")?;
        }
        Ok(())
    }
}

fn rows(needs: &Needs, state: &State) -> Result<Vec<Row>> {
    let row = |name: String, authority, expires: OffsetDateTime| Row {
        name,
        authority,
        expires: timestamp(expires),
        days_left: (expires - now()).whole_days(),
    };
    let mut rows = Vec::new();
    for authority in [Authority::Cluster, Authority::Etcd, Authority::FrontProxy] {
        if let Some(pair) = needs.authority(state, authority) {
            let expires = pki::expiry(&pair.cert)?;
            rows.push(row(authority.to_string(), authority, expires));
        }
    }
    for (id, leaf) in &state.leaves {
        rows.push(row(id.clone(), leaf.request.authority, leaf.expires));
    }
    Ok(rows)
}
