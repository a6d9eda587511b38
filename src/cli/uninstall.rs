//! `uninstall`: removes the agent, and nothing that it has applied.

use super::install::{self, DEFAULT_NAMESPACE};
use super::terminal::{ask, can_ask, print_json};
use super::view::steps::teller;
use super::{Context, Exit, Failure, Format, logging};
use crate::model::units::DurationSpec;
use crate::ops::setup::uninstall::Uninstall;
use serde_json::json;

const REMOVED: &str = "the agent is removed; its workloads, Syncs, ledgers and keys stay";
const ABSENT: &str = "there is no agent to remove";

/// Remove the agent from a cluster, and leave every workload running
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier uninstall
  espalier uninstall -n shop --yes

The namespace is espalier, unless -n names another. It stays, with the ledgers and keys, and so do the Syncs and their
definitions: an agent that is installed later carries on from them.")]
pub struct Args {
    /// Do not ask first on a terminal
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for the agent to stop
    #[arg(long, env = "ESPALIER_TIMEOUT", value_name = "DURATION", default_value = "2m")]
    timeout: DurationSpec,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let namespace = context.given_namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    let manifests = [install::for_syncs(namespace, None, false)?, install::for_syncs(namespace, None, true)?].concat();
    let (cluster, _) = context.connect().await?;
    let mut steps = Vec::new();
    let mut done = Ok(ABSENT);
    if let Some(uninstall) = Uninstall::prepare(&cluster, namespace, &manifests).await? {
        let question =
            format!("Remove the agent in {namespace} from {}? Its workloads stay. [y/N] ", cluster.address());
        if uninstall.has_agent() && !args.yes && can_ask() && !ask(&question)? {
            logging::note("nothing was removed");
            return Ok(Exit::Failed);
        }
        let removed = uninstall.run(args.timeout.0, &mut teller(context.output, &mut steps)).await;
        done = removed.map(|()| if uninstall.has_agent() { REMOVED } else { ABSENT });
    }
    if context.output == Format::Json {
        print_json(&json!({"objects": steps}))?;
    }
    logging::note(done?);
    Ok(Exit::Succeeded)
}
