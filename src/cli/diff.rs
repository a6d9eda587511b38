//! `diff`: what a pass would do, or how two revisions differ.

use super::errors::usage;
use super::flags::{PassFlags, PolicyFlags, SourceFlags};
use super::loader::{Loaded, Loader};
use super::once::{connect, of_another_class};
use super::progress::Meter;
use super::terminal::{print, print_json};
use super::{Context, Exit, Failure, Format, logging, view};
use crate::api::sync::Sync;
use crate::cluster::ledger::Store;
use crate::daemon::SYNCS_AT_ONCE;
use crate::engine::{self, ChangeDetection, Options, SyncContext};
use crate::model::{Outcome, Owner, Report, SyncError, SyncReport};
use crate::resolve::{ScopedSync, tree};
use futures::stream::{self, StreamExt as _};
use std::sync::Arc;
use std::time::Instant;

/// kubectl's exit statuses for `diff`.
const DIFFERS: Exit = Exit::Failed;
const ERROR: Exit = Exit::Usage;

/// Flags that affect only how live objects are treated.
const NEED_A_CLUSTER: [&str; 10] = [
    "full",
    "allow_prune",
    "allow_older",
    "max_prune",
    "adopt",
    "continue_on_error",
    "delete_persistent_volume_claims",
    "force_overwrite_labels",
    "force_overwrite_annotations",
    "service_account_name",
];

/// Show what a pass would do, and write nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier diff --name shop --repo https://git.example/shop.git --path deploy/prod
  espalier diff --name shop --dir . --path deploy/prod --against origin/main -o markdown

Exit status, as for kubectl diff: 0 the same, 1 different, 2 an error.")]
pub struct Args {
    /// Compare with this revision of the source, and use no cluster; dry runs need the right to write
    #[arg(long, env = "ESPALIER_AGAINST", value_name = "REF", conflicts_with_all = NEED_A_CLUSTER)]
    against: Option<String>,
    /// Show what `rollback` to this release would do; `history` lists them
    #[arg(long, value_name = "NUMBER", conflicts_with = "against")]
    release: Option<u64>,
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    pass: PassFlags,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let name = args.source.name.clone().unwrap_or_default();
    let shown = match plan(args, context).await {
        Ok(report) => show(&report, context.output).map(|()| exit(&report)).map_err(Vec::from),
        Err(problems) => {
            // Print the failure too, or the pull request would keep a stale comment or get an empty one.
            if context.output == Format::Markdown {
                let failed = SyncReport::failed(&Owner::sync("", &name), problems.clone());
                let _ = print(&view::markdown::comment(&Report { syncs: vec![failed] }));
            }
            Err(problems)
        }
    };
    shown.map_err(|problems| Failure { problems, exit: ERROR })
}

async fn plan(args: Args, context: &Context) -> Result<Report, Vec<SyncError>> {
    // With no cluster there is no agent, so a pull request shows every class unless it asks for one.
    let takes_any_class = args.against.is_some() && args.policy.class.is_none();
    let loader = Loader::new(context, args.source, args.policy, Default::default());
    let loader = if args.against.is_some() { loader.offline("unnamed") } else { loader };
    let Loaded { chosen, known_syncs } = loader.load_some()?;
    if args.release.is_some() && chosen.len() > 1 {
        return Err(usage("each Sync numbers its own releases, so choose one with --name").into());
    }
    if args.release.is_some() && chosen.iter().any(|sync| sync.spec.expand) {
        return Err(usage("--release cannot show a tree; compare with the release's commit by --against").into());
    }
    let resolver = context.resolver();
    resolver.set_configured(known_syncs);
    loader.share_config(&resolver);
    // Dry-run every object: fingerprints miss changes in admission, and a diff shows what the server would store.
    let options = Options {
        asked_since: Some(Instant::now()),
        detection: ChangeDetection::DryRun,
        release: args.release,
        ..args.pass.options()
    };
    let plan_of = async |sync: &Arc<Sync>| {
        if sync.spec.class != loader.class() && !takes_any_class {
            return of_another_class(sync);
        }
        if let Some(against) = &args.against {
            return resolver.compare(sync, against).await;
        }
        let progress = logging::shows_bars().then(|| Arc::new(Meter::new(&sync.name)).listener()).flatten();
        let ready = async {
            let scoped = ScopedSync { sync: sync.clone(), tenant: None, cache: Default::default() };
            let ctx = connect(sync, resolver.context(&scoped)).await?;
            if let Some(number) = args.release {
                summarize(&ctx, number, context.output).await?;
            }
            Ok::<_, SyncError>(ctx)
        };
        match ready.await {
            Ok(ctx) => engine::preview(&SyncContext { options: options.clone(), progress, ..ctx }).await.into_inner(),
            Err(problem) => SyncReport::failed(&sync.owner(), problem),
        }
    };
    let plans_of = async |sync: &Arc<Sync>| {
        if !sync.spec.expand || sync.spec.class != loader.class() || args.against.is_some() {
            return vec![plan_of(sync).await];
        }
        tree::preview(&resolver, sync, &options).await.1
    };
    Ok(Report { syncs: stream::iter(chosen.iter().map(plans_of)).buffered(SYNCS_AT_ONCE).concat().await })
}

async fn summarize(ctx: &SyncContext, number: u64, format: Format) -> Result<(), SyncError> {
    let store = Store::new(&ctx.state_cluster, &ctx.policy.owner);
    let root = store.root().await?.ok_or_else(|| store.absent())?;
    let release = crate::ops::rollback::named(&root, &number.to_string())?;
    release.map_or(Ok(()), |release| view::release::print_returning(&root, release, format))
}

fn show(report: &Report, format: Format) -> Result<(), SyncError> {
    let (quiet, shown): (Vec<_>, Vec<_>) = report.syncs.iter().partition(|sync| view::is_quiet_child(sync));
    for sync in shown {
        if format == Format::Text {
            print(&view::diff::text(sync))?;
        }
        view::tell_problems(sync, report.syncs.len() > 1);
        logging::note(view::diff::summary(sync));
    }
    if !quiet.is_empty() {
        logging::note(format!("{} without changes", view::counted(quiet.len(), "other Sync")));
    }
    match format {
        Format::Text => Ok(()),
        Format::Json => print_json(report),
        Format::Markdown => print(&view::markdown::comment(report)),
    }
}

fn exit(report: &Report) -> Exit {
    let is_unread = |sync: &SyncReport| sync.outcome == Outcome::Skipped && sync.revision.is_empty();
    // If no Sync was compared, report an error rather than "no differences".
    if report.syncs.iter().any(|sync| sync.outcome == Outcome::Failed) || report.syncs.iter().all(is_unread) {
        ERROR
    } else if report.syncs.iter().any(view::diff::differs) {
        DIFFERS
    } else {
        Exit::Succeeded
    }
}
