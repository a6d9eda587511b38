//! `migrate`: takes a tree over from Flux or Argo CD, or gives it back.

use super::context::interruption;
use super::errors::{failed, usage};
use super::flags::{PolicyFlags, SourceFlags};
use super::loader::Loader;
use super::terminal::{ask, can_ask, print, print_json, safe};
use super::view::{self, counted};
use super::{Context, Exit, Failure, Format, logging};
use crate::api::sync::{Deployer, Mode, Sync};
use crate::cluster::Cluster;
use crate::compat::migration::{Reason, STOPPED, tool_of};
use crate::engine::{ChangeDetection, Options};
use crate::model::error::first_few;
use crate::model::{Action, Live, Outcome, Owner, Report, SyncError, SyncReport};
use crate::ops::migration::{Stop, Survey, Undo, resume_all, stopped_roots, why_left};
use crate::resolve::{SyncResolver, config, tree};
use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use std::sync::Arc;

/// How often a document is stopped before something counts as undoing that.
const MAX_STOPS: usize = 3;

/// Take a repository over from Flux or Argo CD without changing its workloads, or hand it back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier migrate --from flux home -n espalier --repo https://git.example/home.git --path clusters/prod --dry-run
  espalier migrate --from argocd home --config espalier.yaml --yes
  espalier migrate --undo home -n espalier

Without --config, --repo or --dir, the root is the cluster's Sync resource of that name. --expand is implied.
Nothing is deleted, so with no terminal it goes ahead without --yes. After an interruption, run it again.")]
pub struct Args {
    /// The root Sync; may be left out if there is only one
    #[arg(value_parser = config::validate_name)]
    sync: Option<String>,
    /// The tool to stop; name both for a tree that has documents of both
    #[arg(long, value_name = "TOOL", value_delimiter = ',', required_unless_present = "undo")]
    #[arg(value_parser = PossibleValuesParser::new(["flux", "argocd"]).map(|name| tool_named(&name)))]
    from: Vec<Deployer>,
    /// Release the objects, give them their marks back, and let the old tool go on
    #[arg(long)]
    undo: bool,
    /// With --undo, resume these documents although they are outdated, pinned or suspended; the old tool may then delete objects
    #[arg(long, value_name = "KIND/NAMESPACE/NAME", value_delimiter = ',', requires = "undo")]
    resume: Vec<String>,
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Adopt even outside the Syncs' windows
    #[arg(long, conflicts_with = "undo")]
    ignore_windows: bool,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn tool_named(name: &str) -> Deployer {
    if name == "flux" { Deployer::Flux } else { Deployer::ArgoCd }
}

pub async fn run(mut args: Args, context: &Context) -> Result<Exit, Failure> {
    if let Some((first, second)) = args.sync.as_ref().zip(args.source.name.as_ref()).filter(|(a, b)| a != b) {
        return Err(usage(format!("the root is named both {first} and {second}; leave out --name")).into());
    }
    args.source.name = args.name().map(String::from);
    let resolver = context.resolver();
    match args.undo {
        true => Box::pin(undo(&args, &resolver, context)).await,
        false => Box::pin(migrate(&args, &resolver, context)).await,
    }
}

impl Args {
    pub fn name(&self) -> Option<&str> {
        self.sync.as_deref().or(self.source.name.as_deref())
    }

    /// The root, if a config or the flags describe it.
    fn described(&self, resolver: &SyncResolver, context: &Context) -> Result<Option<Sync>, Failure> {
        if !self.source.names_a_source() {
            return Ok(None);
        }
        let loaded = Loader::new(context, self.source.clone(), self.policy.clone(), Default::default()).load_some()?;
        let [root] = &loaded.chosen[..] else {
            let names = first_few(loaded.chosen.iter().map(|sync| &sync.name), 10);
            return Err(usage(format!("the config has several Syncs; name the root, one of {names}")).into());
        };
        resolver.set_configured(loaded.known_syncs.iter().filter(|it| !Arc::ptr_eq(it, root)).cloned().collect());
        Ok(Some(Sync::clone(root)))
    }

    async fn root(&self, resolver: &SyncResolver, context: &Context) -> Result<Sync, Failure> {
        if let Some(root) = self.described(resolver, context)? {
            return Ok(root);
        }
        let advice = "describe it with --config PATH, or with --repo URL or --dir DIR and --path FOLDER";
        let name = self.name().ok_or_else(|| usage("no root is named; give the name of its Sync"))?;
        let (cluster, namespace) = context.connect().await?;
        let owner = Owner::sync(&namespace, name);
        let Some(live) = cluster.sync_resource(&owner).await? else {
            return Err(
                usage(format!("there is no Sync resource {owner}, and no ledger holds a source; {advice}")).into()
            );
        };
        let mut root = Sync { namespace, name: name.into(), spec: config::parse_spec("Sync", &live.value()["spec"])? };
        self.source.apply_to(&mut root.spec);
        self.policy.apply_to(&mut root.spec);
        Ok(root)
    }

    /// Whether to go ahead with the plan that has been shown.
    fn is_agreed(&self, question: &str) -> Result<bool, SyncError> {
        if self.dry_run {
            logging::note("this was a dry run, and nothing was changed");
        } else if !self.yes && can_ask() && !ask(&format!("{question} [y/N] "))? {
            return Err(failed("nothing was changed"));
        }
        Ok(!self.dry_run)
    }
}

async fn migrate(args: &Args, resolver: &SyncResolver, context: &Context) -> Result<Exit, Failure> {
    let mut root = args.root(resolver, context).await?;
    let owner = root.owner();
    if root.spec.suspend {
        return Err(usage(format!("Sync {owner} is suspended, so it would adopt nothing; remove its suspend")).into());
    }
    let did_expand = std::mem::replace(&mut root.spec.expand, true);
    // Only the old tool's objects are taken, never those of another Sync.
    (root.spec.mode, root.spec.adopt) = (Mode::Enforce, false);
    config::validate(&root)?;
    let options =
        Options { detection: ChangeDetection::DryRun, ignore_windows: args.ignore_windows, ..Options::default() };
    let look = async || Survey::of(resolver, &root, &args.from, &options).await;

    let mut survey = look().await?;
    if !is_clear(&survey) {
        return refuse(survey, "nothing was changed", context);
    }
    let objects = show_plan(&survey, context)?;
    let question =
        format!("Stop {}, and adopt {}?", counted(survey.stops.len(), "document"), counted(objects, "object"));
    if !args.is_agreed(&question)? {
        return finish(survey.reports, Exit::Succeeded, context);
    }

    // A reconciliation may have been under way, so the tree is compared again once that is over.
    let mut begun: Vec<Stop> = Vec::new();
    let stopping = async {
        for round in 0.. {
            let Some(running) = survey.stops.iter().find(|stop| !stop.is_done).filter(|_| is_clear(&survey)) else {
                break;
            };
            if round == MAX_STOPS {
                let id = &running.document.id;
                return Err(failed(format!(
                    "something keeps resuming {id}; find it in the managedFields, and stop it"
                )));
            }
            begun.extend(survey.stops.iter().filter(|stop| !stop.is_begun).cloned());
            survey.stop().await?;
            survey = look().await?;
        }
        Ok(())
    };
    let stopped = stopping.await;
    let undo = context.command_for("migrate", &owner, &["--undo"]);
    if stopped.is_err() || !is_clear(&survey) {
        let result = match resume_all(begun.iter().map(|stop| (&stop.document, &stop.record)).collect()).await {
            Ok(()) => "nothing was adopted, and what this run had stopped is resumed".into(),
            Err(problem) => format!("{problem}; so some documents stay stopped: migrate again, or run `{undo}`"),
        };
        return match stopped {
            Ok(()) => refuse(survey, &result, context),
            Err(problem) => Err(Failure { problems: vec![problem, failed(result)], exit: Exit::Failed }),
        };
    }

    let reports = Box::pin(tree::adopt(resolver, &survey.expansion, &options, &interruption()?)).await;
    let has_failed = |report: &&SyncReport| {
        report.outcome != Outcome::Succeeded
            && (survey.counts(report) || report.parent.is_none() && !report.errors.is_empty())
    };
    if reports.iter().any(|report| has_failed(&report)) {
        reports.iter().filter(has_failed).for_each(tell_failure);
        logging::error(format!("the old tool is stopped, and not all is adopted; migrate again, or run `{undo}`"));
        return finish(reports, Exit::Failed, context);
    }
    survey.note_adoption().await.map_err(|problem| vec![problem, failed("all is adopted, but migrate again")])?;
    let documents = counted(survey.stops.len(), "document");
    say(&format!("{}: {} adopted, and {documents} stopped", owner.name, counted(objects, "object")), context)?;
    let expand = if did_expand { "" } else { "`expand: true` (--expand) and " };
    logging::note(format!("next, run the Sync with {expand}`mode: enforce`: until then nothing applies new commits"));
    logging::note(format!("to go back, run `{undo}`"));
    let kinds: std::collections::BTreeSet<_> =
        survey.stops.iter().map(|it| it.document.id.group_kind().to_string()).collect();
    if !kinds.is_empty() {
        let kinds = kinds.into_iter().collect::<Vec<_>>().join(",").to_lowercase();
        let selector = format!("{STOPPED}={}", owner.label());
        let delete = context.suggestion(&["kubectl", "delete", &kinds, "-A", "-l", &selector], "");
        logging::note(format!(
            "to remove the old tool for good, run `{delete}` while its controllers still run, and only then take its \
             install out of Git; leave its documents there, and its Namespace if that has Secrets or ledgers"
        ));
    }
    finish(reports, Exit::Succeeded, context)
}

fn is_in_the_way(survey: &Survey, report: &SyncReport) -> bool {
    survey.counts(report) && (report.outcome == Outcome::Failed || view::diff::differs(report))
}

fn is_clear(survey: &Survey) -> bool {
    survey.obstacles.is_empty() && !survey.reports.iter().any(|report| is_in_the_way(survey, report))
}

/// Shows why the tree cannot be adopted.
fn refuse(mut survey: Survey, result: &str, context: &Context) -> Result<Exit, Failure> {
    let unequal: Vec<_> = survey.reports.iter().filter(|report| is_in_the_way(&survey, report)).collect();
    for report in &unequal {
        if context.output == Format::Text {
            print(&view::diff::text(report))?;
        }
        view::tell_problems(report, true);
        logging::note(view::diff::summary(report));
    }
    if !unequal.is_empty() {
        survey.obstacles.push(failed(format!(
            "in {}, more than marks would change or the comparison fails; let the old tool apply the source, or change that",
            counted(unequal.len(), "Sync")
        )));
    }
    survey.obstacles.iter().for_each(logging::error);
    logging::error(result);
    if let Some(root) = survey.reports.first_mut() {
        root.outcome = Outcome::Failed;
        root.errors.extend(survey.obstacles);
    }
    finish(survey.reports, Exit::Failed, context)
}

/// Returns the number of objects that are adopted.
fn show_plan(survey: &Survey, context: &Context) -> Result<usize, SyncError> {
    for stop in &survey.stops {
        say(&format!("{:<8} {}", if stop.is_done { "stopped" } else { "stop" }, stop.document.id), context)?;
    }
    let mut objects = 0;
    for report in survey.reports.iter().filter(|report| survey.counts(report)) {
        let count = report.count(Action::Unchanged);
        objects += count;
        say(&format!("{:<8} {}: {}", "adopt", report.name, counted(count, "object")), context)?;
        for left in report.objects.iter().filter(|object| object.action == Action::Keep) {
            logging::warn(format_args!("{}: {}: {}", report.name, left.id(), left.message));
        }
        view::tell_problems(report, true);
    }
    for (node, why) in survey.expansion.nodes.values().filter_map(|node| Some((node, why_left(node)?))) {
        let name = &node.sync.name;
        logging::warn(format_args!(
            "{name} {why}, so its objects are not compared and keep the old tool's marks; when it is to write, migrate \
             again, or sync once with --adopt"
        ));
    }
    for stop in survey.stops.iter().filter(|stop| stop.was_halted_by_hand) {
        let suspend = stop.record.sync.as_ref().map(|sync| context.command_for("suspend", sync, &[]));
        let id = &stop.document.id;
        let suspend = suspend.unwrap_or_default();
        logging::warn(format_args!("{id} is suspended only in the cluster; to keep it so, run `{suspend}` afterwards"));
    }
    for id in &survey.strangers {
        logging::warn(format_args!("{id} is no part of the tree, and is left to the old tool"));
    }
    if survey.stops.is_empty() {
        logging::warn("the cluster has none of the tree's documents, so there is nothing to stop");
    }
    Ok(objects)
}

async fn undo(args: &Args, resolver: &SyncResolver, context: &Context) -> Result<Exit, Failure> {
    let (cluster, owner) = root_to_undo(args, resolver, context).await?;
    // An agent's finalizer shows that it serves the resource. Nothing shows a daemon that reads a config.
    let is_enforced = |live: &Live| !live.metadata.finalizers.is_empty() && live.value()["spec"]["mode"] != "observe";
    if cluster.sync_resource(&owner).await?.is_some_and(|live| is_enforced(&live)) {
        let message =
            format!("an agent serves the Sync resource {owner}, and would write again; set its mode to observe");
        return Err(failed(message).into());
    }
    let mut undo = Undo::read(resolver, cluster.clone(), owner.clone()).await?;
    if undo.documents.is_empty() && undo.owners().next().is_none() {
        let others = first_few(stopped_roots(&cluster).await?, 10);
        let others = if others.is_empty() { others } else { format!("; documents are stopped for {others}") };
        return Err(failed(format!(
            "Sync {owner} has no ledger and has stopped nothing, so nothing is undone{others}"
        ))
        .into());
    }
    let is_of_other_tool = |id: &&_| !args.from.is_empty() && !args.from.contains(&tool_of(id));
    if let Some(id) = undo.documents.iter().map(|(document, _)| &document.id).find(is_of_other_tool) {
        return Err(usage(format!("{id} is stopped too, and a tree is given back whole; leave out --from")).into());
    }
    if let Some(name) = args.resume.iter().find(|name| !undo.insist_on(name)) {
        let stopped = first_few(undo.documents.iter().map(|(document, _)| &document.id), 10);
        return Err(usage(format!("--resume names {name}, which is not stopped; these are: {stopped}")).into());
    }
    if !undo.obstacles.is_empty() {
        undo.obstacles.push(failed("nothing was changed"));
        return Err(undo.obstacles.into());
    }
    for sync in undo.owners() {
        say(&format!("{:<8} {}", "release", sync.name), context)?;
    }
    let mut staying = 0;
    for (document, record) in &undo.documents {
        let id = &document.id;
        let reasons = undo.reasons(record);
        if reasons.is_empty() {
            let remark = if record.has_halted(id) { "" } else { ": it was suspended before, and stays so" };
            say(&format!("{:<8} {id}{remark}", "restore"), context)?;
        } else {
            staying += 1;
            let reasons: Vec<_> = reasons.into_iter().map(|reason| explain(reason).0).collect();
            say(&format!("{:<8} {id} stopped: {}", "leave", reasons.join(", and ")), context)?;
        }
    }
    undo.warnings().await.iter().for_each(logging::warn);
    logging::warn(format_args!("a daemon or job that runs {owner} would write again; stop it, or set `mode: observe`"));
    let syncs = counted(undo.owners().count(), "Sync");
    let documents = counted(undo.documents.len() - staying, "document");
    if !args.is_agreed(&format!("Release {syncs}, and restore {documents}?"))? {
        return finish(undo.owners().map(SyncReport::new).collect(), Exit::Succeeded, context);
    }
    let again = "the undo is not finished; run it again";
    let reports = undo.run().await.map_err(|problem| vec![problem, failed(again)])?;
    if Exit::of(&reports) != Exit::Succeeded {
        reports.iter().filter(|report| report.outcome != Outcome::Succeeded).for_each(tell_failure);
        logging::error(again);
        return finish(reports, Exit::Failed, context);
    }
    let left = if staying == 0 { String::new() } else { format!("; {staying} left stopped") };
    say(&format!("{}: {syncs} released, and {documents} restored{left}", owner.name), context)?;
    advise(&undo, &owner, context);
    finish(reports, Exit::Succeeded, context)
}

/// Why a document stays stopped, and what to do about it.
fn explain(reason: Reason) -> (&'static str, &'static str) {
    match reason {
        Reason::Removed => (
            "the tree no longer declares it",
            "would delete objects if it ran; let its parent prune it, or delete it while it is stopped",
        ),
        Reason::Changed => (
            "it has changed since the migration",
            "would prune by an outdated spec; once its parent or you have applied the current one, undo again",
        ),
        Reason::Pinned => {
            ("it is pinned by a rollback", "would apply the commit that was rolled back from; revert that in Git first")
        }
        Reason::Suspended => ("it has been suspended since the migration", "stays suspended"),
        Reason::Unknown => ("no ledger says whether it is outdated", "may be outdated; compare it with Git"),
        Reason::WithSet => ("its set stays stopped", "is resumed with its set"),
    }
}

/// Says what to do about each document that stays stopped.
fn advise(undo: &Undo, root: &Owner, context: &Context) {
    for (document, record) in &undo.documents {
        let Some(reason) = undo.reasons(record).pop_first() else { continue };
        let id = document.id.to_string();
        let resume = match reason {
            Reason::Removed | Reason::WithSet => String::new(),
            _ => format!(
                "; `{}` resumes it as it is",
                context.command_for("migrate", root, &["--undo", "--resume", &id])
            ),
        };
        logging::warn(format_args!("{id} {}{resume}", explain(reason).1));
    }
}

async fn root_to_undo(args: &Args, resolver: &SyncResolver, context: &Context) -> Result<(Cluster, Owner), Failure> {
    if let Some(root) = args.described(resolver, context)? {
        return Ok((resolver.cluster_at(None, &root.hops(), None, None).await?, root.owner()));
    }
    let (cluster, namespace) = context.connect().await?;
    if let Some(name) = args.name() {
        return Ok((cluster, Owner::sync(&namespace, name)));
    }
    let mut roots = stopped_roots(&cluster).await?;
    roots.retain(|root| context.given_namespace.as_ref().is_none_or(|given| *given == root.namespace));
    match Vec::from_iter(roots).as_slice() {
        [root] => Ok((cluster, root.clone())),
        [] => Err(failed("no document is stopped; to release a tree all the same, name its root").into()),
        roots => Err(usage(format!("documents are stopped for {}; name one", first_few(roots, 10))).into()),
    }
}

fn tell_failure(report: &SyncReport) {
    view::tell_problems(report, true);
    if report.errors.is_empty() {
        logging::error(format_args!("{}: {} ({})", report.name, report.outcome, report.message));
    }
}

/// A line of the result. Beside JSON it goes to standard error.
fn say(line: &str, context: &Context) -> Result<(), SyncError> {
    if context.output == Format::Text {
        return print(&(safe(line) + "\n"));
    }
    logging::note(line);
    Ok(())
}

fn finish(syncs: Vec<SyncReport>, exit: Exit, context: &Context) -> Result<Exit, Failure> {
    if context.output == Format::Json {
        print_json(&Report { syncs })?;
    }
    Ok(exit)
}
