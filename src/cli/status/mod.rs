//! `status`: what the ledgers and the objects say, whichever way the Syncs are run.

mod detail;
mod grid;
mod table;

use super::named::Named;
use super::selection::Selection;
use super::server::Server;
use super::subject::Subject;
use super::terminal::{print, print_json};
use super::{Context, Exit, Failure, Format, logging};
use crate::model::report::{Status, Summary, as_tree};
use crate::model::{Report, SyncError, SyncReport};
use crate::ops::reading::{self, Reading};
use std::collections::HashMap;
use table::Columns;

/// Show the Syncs with their live health, or one Sync and what to do next
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier status -A
  espalier status shop -n espalier
  espalier status -l env=prod --config /etc/espalier

It exits 0 if it could report, whatever state the Syncs are in.")]
pub struct Args {
    /// One Sync, or mr/NAME for a ManagedResource [default: a table of all in the namespace]
    pub name: Option<Named>,
    /// List the Syncs of every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    #[command(flatten)]
    pub selection: Selection,
}

/// A Sync's line of the table, and for JSON its report.
type Shown = (Summary, Option<SyncReport>);

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    match &args.name {
        Some(named) => one(&args.selection.one(named.clone(), context).await?, context).await?,
        None => many(&args, context).await?,
    }
    Ok(Exit::Succeeded)
}

fn shown(Reading { status, .. }: Reading, context: &Context) -> Shown {
    (status.summary(), (context.output == Format::Json).then_some(status.report))
}

async fn one(sync: &Subject, context: &Context) -> Result<(), SyncError> {
    let (status, descendants) = with_descendants(sync, context).await?;
    let (summaries, reports): (Vec<_>, Vec<_>) = descendants.into_iter().unzip();
    if context.output == Format::Json {
        return print_reports([status.report].into_iter().chain(reports.into_iter().flatten()).collect());
    }
    status.report.warnings.iter().for_each(logging::warn);
    print(&detail::describe(&status, context))?;
    let is_set = status.root.settings.is_set;
    if is_set && !summaries.is_empty() {
        print(&format!("\n{}", grid::of(&summaries)))?;
    }
    let columns = Columns { cluster: is_set, ..Columns::default() };
    if summaries.is_empty() { Ok(()) } else { print(&format!("\n{}", table::of(summaries, columns))) }
}

async fn with_descendants(sync: &Subject, context: &Context) -> Result<(Status, Vec<Shown>), SyncError> {
    match sync {
        Subject::Recorded(sync) => {
            let Reading { status, ledger } = reading::one(&sync.cluster, &sync.owner).await?;
            let Some(ledger) = ledger else { return Ok((status, Vec::new())) };
            let listed = reading::descendants(&sync.cluster, &ledger).await;
            let resolver = context.resolver();
            Ok((status, reading::each(listed, Some(&sync.cluster), &resolver, |_, it| shown(it, context)).await))
        }
        Subject::Served(server, owner) => {
            let status = server.status(owner).await?;
            let tree = as_tree(server.summaries().await?, Summary::names);
            let mut from_it = tree.into_iter().skip_while(|(_, it)| it.owner != *owner);
            let depth = from_it.next().map_or(0, |(depth, _)| depth);
            let below = from_it.take_while(|(at, _)| *at > depth).map(|(_, it)| it).collect();
            Ok((status, with_reports(below, server, context).await?))
        }
    }
}

async fn with_reports(summaries: Vec<Summary>, server: &Server, context: &Context) -> Result<Vec<Shown>, SyncError> {
    let reports =
        if context.output == Format::Json && !summaries.is_empty() { server.reports().await? } else { Vec::new() };
    let mut reports: HashMap<_, _> = reports.into_iter().map(|report| (report.names().0, report)).collect();
    let with_report = |summary: Summary| {
        let report = reports.remove(&summary.owner.to_string());
        (summary, report)
    };
    Ok(summaries.into_iter().map(with_report).collect())
}

async fn many(args: &Args, context: &Context) -> Result<(), Failure> {
    let everywhere = args.all_namespaces;
    let selection = &args.selection;
    let found = match &context.server {
        Some(server) => with_reports(selection.served(server, everywhere, context).await?, server, context).await?,
        None if selection.is_given() => {
            let resolver = &context.resolver();
            let (found, unread) = selection.many(everywhere, resolver, context).await?;
            for (it, problem) in unread {
                logging::warn(format_args!("the children of {} are left out: {problem}", it.owner));
            }
            reading::each(found, None, resolver, |_, it| shown(it, context)).await
        }
        None => {
            let (cluster, namespace) = context.connect().await?;
            let scope = if everywhere { "" } else { &namespace };
            reading::all(&cluster, scope, context.access.concurrency, |it| shown(it, context)).await?
        }
    };
    let (summaries, reports): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    if context.output == Format::Json {
        return Ok(print_reports(reports.into_iter().flatten().collect())?);
    }
    let is_one_cluster = context.server.is_none() && !selection.is_given();
    let sets: Vec<_> = summaries.iter().filter(|it| it.is_set && is_one_cluster).map(|it| it.owner.clone()).collect();
    let has_clusters = summaries.iter().any(|it| it.placement.cluster.is_some());
    let columns = Columns { namespace: everywhere, cluster: selection.is_given() || !is_one_cluster && has_clusters };
    match (summaries.is_empty(), everywhere) {
        (false, _) => print(&table::of(summaries, columns).to_string())?,
        (true, false) => {
            logging::note(format!(
                "there is no Sync in namespace {}; -A looks in all of them",
                context.namespace().await
            ));
        }
        (true, true) if context.server.is_some() => logging::note("the console has no Sync that you may see"),
        (true, true) => logging::note("there is no Sync in this cluster; `espalier sync --help` shows how to make one"),
    }
    for set in sets {
        let command = context.command_for("status", &set, &[]);
        logging::note(format!("`{command}` shows that set's Syncs on every cluster"));
    }
    Ok(())
}

fn print_reports(syncs: Vec<SyncReport>) -> Result<(), SyncError> {
    print_json(&Report { syncs: as_tree(syncs, SyncReport::names).into_iter().map(|(_, report)| report).collect() })
}
