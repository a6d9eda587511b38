//! `status`: what the ledgers and the objects say, whichever way the Syncs are run.

mod detail;
mod reading;
mod table;

use super::named::Named;
use super::recorded::Recorded;
use super::terminal::{print, print_json};
use super::{Context, Exit, Failure, Format, logging};
use crate::model::report::as_tree;
use crate::model::{Owner, Report, SyncError, SyncReport};
use reading::Reading;

/// Show the Syncs with their live health, or one Sync and what to do next
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier status -A
  espalier status shop -n espalier

It exits 0 if it could report, whatever state the Syncs are in.")]
pub struct Args {
    /// One Sync, or mr/NAME for a ManagedResource [default: a table of all in the namespace]
    pub name: Option<Named>,
    /// List the Syncs of every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    match args.name {
        Some(named) => one(&Recorded::open(named, context).await?, context).await?,
        None => all(args.all_namespaces, context).await?,
    }
    Ok(Exit::Succeeded)
}

async fn one(sync: &Recorded, context: &Context) -> Result<(), SyncError> {
    let (report, stored) = reading::one(&sync.cluster, &sync.owner).await?;
    if context.output == Format::Json {
        let descendants = reading::descendants(sync, &stored.ledger.root, &context.resolver(), as_report).await;
        let syncs = as_tree([report].into_iter().chain(descendants).collect(), SyncReport::names);
        return print_json(&Report { syncs: syncs.into_iter().map(|(_, report)| report).collect() });
    }
    report.warnings.iter().for_each(logging::warn);
    print(&detail::describe(sync, &report, &stored.ledger.root, context).await)?;
    let descendants = reading::descendants(sync, &stored.ledger.root, &context.resolver(), table::row).await;
    if descendants.is_empty() { Ok(()) } else { print(&format!("\n{}", table::of(descendants, false))) }
}

async fn all(everywhere: bool, context: &Context) -> Result<(), SyncError> {
    let (cluster, namespace) = context.connect().await?;
    let scope = if everywhere { "" } else { &namespace };
    let concurrency = context.access.concurrency;
    if context.output == Format::Json {
        let syncs = as_tree(reading::all(&cluster, scope, concurrency, as_report).await?, SyncReport::names);
        return print_json(&Report { syncs: syncs.into_iter().map(|(_, report)| report).collect() });
    }
    let rows = reading::all(&cluster, scope, concurrency, table::row).await?;
    match (rows.is_empty(), everywhere) {
        (true, true) => logging::note("there is no Sync in this cluster; `espalier sync --help` shows how to make one"),
        (true, false) => logging::note(format!("there is no Sync in namespace {namespace}; -A looks in all of them")),
        (false, _) => print(&table::of(rows, everywhere).to_string())?,
    }
    Ok(())
}

fn as_report(owner: &Owner, reading: Reading) -> SyncReport {
    reading.map_or_else(|problem| SyncReport::failed(owner, problem), |(report, _)| report)
}
