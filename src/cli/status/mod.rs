//! `status`: what the ledgers and the objects say, whichever way the Syncs are run.

mod detail;
mod grid;
mod reading;
mod table;

use super::fleet::Listed;
use super::named::Named;
use super::recorded::Recorded;
use super::selection::Selection;
use super::terminal::{print, print_json};
use super::{Context, Exit, Failure, Format, logging};
use crate::model::report::as_tree;
use crate::model::{Report, SyncError, SyncReport};
use reading::Reading;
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
    selection: Selection,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    match args.name {
        Some(named) => one(&args.selection.one(named, context).await?, context).await?,
        None if args.selection.is_given() => selected(&args, context).await?,
        None => all(args.all_namespaces, context).await?,
    }
    Ok(Exit::Succeeded)
}

async fn one(sync: &Recorded, context: &Context) -> Result<(), SyncError> {
    let (report, stored) = reading::one(&sync.cluster, &sync.owner).await?;
    let (root, resolver) = (&stored.ledger.root, &context.resolver());
    let descendants = reading::descendants(sync, root).await;
    let start = Some(&sync.cluster);
    if context.output == Format::Json {
        let descendants = reading::each(descendants, start, resolver, as_report).await;
        return print_reports([report].into_iter().chain(descendants).collect());
    }
    report.warnings.iter().for_each(logging::warn);
    print(&detail::describe(sync, &report, root, context).await)?;
    let rows = reading::each(descendants, start, resolver, table::row).await;
    if root.settings.is_set && !rows.is_empty() {
        print(&format!("\n{}", grid::of(rows.iter().map(|row| &row.square))))?;
    }
    let columns = Columns { cluster: root.settings.is_set, ..Columns::default() };
    if rows.is_empty() { Ok(()) } else { print(&format!("\n{}", table::of(rows, columns))) }
}

async fn selected(args: &Args, context: &Context) -> Result<(), Failure> {
    let resolver = &context.resolver();
    let (found, unread) = args.selection.many(args.all_namespaces, resolver, context).await?;
    unread
        .iter()
        .for_each(|(it, problem)| logging::warn(format_args!("the children of {} are left out: {problem}", it.owner)));
    if context.output == Format::Json {
        return Ok(print_reports(reading::each(found, None, resolver, as_report).await)?);
    }
    let columns = Columns { namespace: args.all_namespaces, cluster: true };
    Ok(print(&table::of(reading::each(found, None, resolver, table::row).await, columns).to_string())?)
}

async fn all(everywhere: bool, context: &Context) -> Result<(), SyncError> {
    let (cluster, namespace) = context.connect().await?;
    let scope = if everywhere { "" } else { &namespace };
    let concurrency = context.access.concurrency;
    if context.output == Format::Json {
        return print_reports(reading::all(&cluster, scope, concurrency, as_report).await?);
    }
    let row = |listed: &Listed, reading: Reading| {
        let is_set = reading.as_ref().is_ok_and(|(_, stored)| stored.ledger.root.settings.is_set);
        (is_set.then(|| listed.owner.clone()), table::row(listed, reading))
    };
    let (sets, rows): (Vec<_>, Vec<_>) = reading::all(&cluster, scope, concurrency, row).await?.into_iter().unzip();
    match (rows.is_empty(), everywhere) {
        (true, true) => logging::note("there is no Sync in this cluster; `espalier sync --help` shows how to make one"),
        (true, false) => logging::note(format!("there is no Sync in namespace {namespace}; -A looks in all of them")),
        (false, _) => print(&table::of(rows, Columns { namespace: everywhere, cluster: false }).to_string())?,
    }
    for set in sets.into_iter().flatten() {
        logging::note(format!(
            "`{}` shows that set's Syncs on every cluster",
            context.command_for("status", &set, &[])
        ));
    }
    Ok(())
}

fn print_reports(syncs: Vec<SyncReport>) -> Result<(), SyncError> {
    print_json(&Report { syncs: as_tree(syncs, SyncReport::names).into_iter().map(|(_, report)| report).collect() })
}

fn as_report(listed: &Listed, reading: Reading) -> SyncReport {
    reading.map_or_else(|problem| listed.failed(problem), |(report, _)| report)
}
