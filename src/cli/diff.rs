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
use crate::model::{Action, Outcome, Owner, Report, SyncError, SyncReport};
use crate::ops::rollback;
use crate::resolve::compare::{Compared, Comparison};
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

/// Show what `sync` would change, and write nothing; its dry runs need the right to write
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier diff --name shop --repo https://git.example/shop.git --path deploy/prod
  espalier diff --name shop --dir . --path deploy/prod --against origin/main -o markdown

Exit status, as for kubectl diff: 0 the same, 1 different, 2 an error.")]
pub struct Args {
    /// Compare with this revision of the source and the config; needs no cluster and no key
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
    let compared = match args.against.clone() {
        Some(against) => compare(args, &against, context).await,
        None => plan(args, context).await,
    };
    let shown = match compared {
        Ok(syncs) => show(syncs, context.output).map_err(Vec::from),
        Err(problems) => {
            // Print the failure too, or the pull request would keep a stale comment or get an empty one.
            if context.output == Format::Markdown {
                let failed = SyncReport::failed(&Owner::sync("", &name), problems.clone());
                let _ = print(&view::markdown::comment(&[&failed], 0));
            }
            Err(problems)
        }
    };
    shown.map_err(|problems| Failure { problems, exit: ERROR })
}

async fn compare(args: Args, against: &str, context: &Context) -> Result<Vec<Compared>, Vec<SyncError>> {
    // With no cluster there is no agent, so a pull request shows every class unless it asks for one.
    let takes_any_class = args.policy.class.is_none();
    let loader =
        Loader::new(context, args.source, args.policy, Default::default()).offline("unnamed").without_cluster();
    let resolver = context.resolver();
    loader.share_config(&resolver);
    let comparison = Comparison::open(&resolver, against, loader.known_syncs()?).await?;
    let chosen = loader.choose_some(&comparison.syncs())?;
    let (served, others): (Vec<_>, Vec<_>) =
        chosen.iter().partition(|it| takes_any_class || it.spec.class == loader.class());
    let mut compared = comparison.run(&served.iter().map(|sync| sync.owner()).collect::<Vec<_>>()).await;
    compared.extend(others.iter().map(|sync| Compared { report: of_another_class(sync), is_quiet: false }));
    Ok(compared)
}

async fn plan(args: Args, context: &Context) -> Result<Vec<Compared>, Vec<SyncError>> {
    let loader = Loader::new(context, args.source, args.policy, Default::default());
    let loaded = loader.load_some()?;
    if args.release.is_some() && loaded.chosen.len() > 1 {
        return Err(usage("each Sync numbers its own releases, so choose one with --name").into());
    }
    if args.release.is_some() && loaded.chosen.iter().any(|sync| sync.spec.expand) {
        return Err(usage("--release cannot show a tree; compare with the release's commit by --against").into());
    }
    let options = Options { release: args.release, ..args.pass.options() };
    let of_flags = loaded.chosen.first().filter(|_| loader.config().is_none() && args.release.is_none()).cloned();
    let mut reports = previews(&loader, loaded, options.clone(), context).await;
    if let Some(sync) = of_flags.filter(|_| reports.iter().any(|report| report.count(Action::Keep) > 0))
        && is_pruned_by_its_resource(&sync, context).await
    {
        let mut sync = Sync::clone(&sync);
        sync.spec.prune = Some(true);
        let warning = format!("the Sync resource {} has `prune: true`, so this is shown as with --prune", sync.owner());
        let syncs = vec![Arc::new(sync)];
        reports = previews(&loader, Loaded { chosen: syncs.clone(), known_syncs: syncs }, options, context).await;
        reports.iter_mut().take(1).for_each(|report| report.warnings.push(warning.clone()));
    }
    Ok(reports.into_iter().map(|report| Compared { is_quiet: view::is_quiet_child(&report), report }).collect())
}

/// The ledger carries `keepObjects` over to a pass that says nothing, but not a `prune: true` beside it. So flags would
/// show as kept what the agent is about to delete. If the resource cannot be read, the pass's own warning stands.
async fn is_pruned_by_its_resource(sync: &Sync, context: &Context) -> bool {
    if sync.spec.prune.is_some() || sync.spec.keep_objects.is_some() {
        return false;
    }
    let Ok((cluster, _)) = context.connect().await else { return false };
    matches!(cluster.sync_resource(&sync.owner()).await, Ok(Some(live)) if live.value()["spec"]["prune"] == true)
}

/// What a pass of each chosen Sync, and of each of their children, would do.
pub async fn previews(loader: &Loader, loaded: Loaded, options: Options, context: &Context) -> Vec<SyncReport> {
    let Loaded { chosen, known_syncs } = loaded;
    let resolver = context.resolver();
    resolver.set_configured(known_syncs);
    loader.share_config(&resolver);
    // Dry-run every object: fingerprints miss changes in admission, and a diff shows what the server would store.
    let options = Options { asked_since: Some(Instant::now()), detection: ChangeDetection::DryRun, ..options };
    let plan_of = async |sync: &Arc<Sync>| {
        if sync.spec.class != loader.class() {
            return of_another_class(sync);
        }
        let progress = logging::shows_bars().then(|| Arc::new(Meter::new(&sync.name)).listener()).flatten();
        let ready = async {
            let scoped = ScopedSync { sync: sync.clone(), tenant: None, cache: Default::default() };
            let ctx = connect(sync, resolver.context(&scoped)).await?;
            if let Some(number) = options.release {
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
        if !sync.spec.expand || sync.spec.class != loader.class() {
            return vec![plan_of(sync).await];
        }
        tree::preview(&resolver, sync, &options).await.1
    };
    stream::iter(chosen.iter().map(plans_of)).buffered(SYNCS_AT_ONCE).concat().await
}

async fn summarize(ctx: &SyncContext, number: u64, format: Format) -> Result<(), SyncError> {
    let store = Store::new(&ctx.state_cluster, &ctx.policy.owner);
    let root = store.root().await?.ok_or_else(|| store.absent())?;
    let release = rollback::named(&root, &number.to_string())?;
    view::release::print_returning(&rollback::facts(&root, release), format)
}

fn show(syncs: Vec<Compared>, format: Format) -> Result<Exit, SyncError> {
    let is_many = syncs.len() > 1;
    let shown: Vec<_> = syncs.iter().filter(|it| !(it.is_quiet && is_many)).map(|it| &it.report).collect();
    let quiet = syncs.len() - shown.len();
    for sync in &shown {
        if format == Format::Text {
            print(&view::diff::text(sync))?;
        }
        view::tell_problems(sync, is_many);
        logging::note(view::diff::summary(sync));
    }
    if quiet > 0 {
        logging::note(view::diff::the_rest(shown.len(), quiet));
    }
    if format == Format::Markdown {
        print(&view::markdown::comment(&shown, quiet))?;
    }
    let report = Report { syncs: syncs.into_iter().map(|it| it.report).collect() };
    if format == Format::Json {
        print_json(&report)?;
    }
    Ok(exit(&report))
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
