//! `nodebake token`.

use std::io::Write;

use anyhow::Result;
use nodebake_core::document::to_yaml;
use nodebake_core::error::bad_input;
use nodebake_core::report::Reporter;
use nodebake_core::values::Lifetime;

use super::state_inputs::StateInputs;
use crate::node::state::{self, now};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Token {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    show: StateInputs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the token, for the file that `tokenFile` names (the default)
    Show(StateInputs),
    /// Replace the token, and print the Secret to apply to a running cluster
    Rotate {
        /// How long the new token is valid [default: cluster.tokenLifetime]
        #[arg(long, value_name = "TIME")]
        lifetime: Option<Lifetime>,

        #[command(flatten)]
        inputs: StateInputs,
    },
}

impl Token {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        match self.action.unwrap_or(Action::Show(self.show)) {
            Action::Show(inputs) => {
                let token = inputs.open(report)?.store.read_existing()?.token;
                let token = token.ok_or_else(|| {
                    bad_input!("the state has no token; make one with `nodebake token rotate`")
                })?;
                token.check_expiry(report)?;
                writeln!(out, "{}", token.bearer())?;
            }
            Action::Rotate { lifetime, inputs } => {
                let project = inputs.open(report)?;
                project.store.read_existing()?;
                let lifetime = lifetime
                    .as_ref()
                    .unwrap_or(&project.cluster.spec.cluster.token_lifetime);
                let token = state::Token::new(now() + lifetime.0)?;
                let mut change = project.store.change(report)?;
                let old = change.state.token.replace(token.clone());
                change.commit()?;
                report.notice(&format!(
                    "{}; for a running cluster, pipe this into `kubectl apply -f -`",
                    token.expiry_notice()
                ));
                if let Some(old) = old.filter(|old| old.expires > now()) {
                    let name = old.secret_name();
                    report.notice(&format!("a running cluster accepts the old token until it expires, or until `kubectl -n kube-system delete secret {name}`"));
                }
                write!(out, "{}", to_yaml(&token.api_object())?)?;
            }
        }
        Ok(())
    }
}
