//! `approve`: releases the held deletions that a person has seen.

use super::errors::failed;
use super::named::Named;
use super::recorded::Recorded;
use super::server::ServerFlag;
use super::subject::Subject;
use super::terminal::{ask, can_ask, print, safe};
use super::view::{counted, short_id};
use super::{Context, Exit, Failure, Format, logging};
use crate::cluster::ledger::Store;
use crate::engine;
use crate::model::report::{Mark, Status, Summary};
use crate::model::roster::Enrolled;
use crate::model::{ObjectReport, SyncError, SyncReport, revision};
use crate::ops::{Request, fleet};

/// Allow, once, exactly the deletions that are held now
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier approve shop
  espalier approve shop --revision 1a2b3c4 --holds 5d6e7f8a9b

`espalier status shop` prints the second form. Without --revision, --holds or --yes, it lists the deletions and asks, if \
it runs on a terminal.")]
pub struct Args {
    /// The Sync; or a SyncSet, for the Syncs that it no longer generates
    name: Named,
    /// Refuse unless this is the revision of the pass that holds them; a prefix is enough
    #[arg(long, value_name = "REV", value_parser = super::rollback::revision_prefix)]
    revision: Option<String>,
    /// Refuse unless the held deletions are the very ones that were shown with this token
    #[arg(long, value_name = "TOKEN")]
    holds: Option<String>,
    /// Do not list the deletions and ask first
    #[arg(short, long)]
    yes: bool,
    /// Drop these children, which have left the tree and whose cluster is gone for good, and delete nothing
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with_all = ["revision", "holds", "server"])]
    forget: Vec<String>,
    #[command(flatten)]
    pub server: ServerFlag,
}

/// A Sync as it was shown.
struct Holding {
    sync: Subject,
    status: Status,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    if !args.forget.is_empty() {
        return forget(Recorded::open(args.name, context).await?, &args.forget, context).await;
    }
    let sync = Subject::open(args.name.clone(), context).await?;
    let owner = sync.owner();
    let status = sync.command("status", &[], context);
    let (mut all, is_whole) = holdings(&sync, context).await?;
    all.retain(|it| it.status.report.approval().is_some());
    all.sort_by(|a, b| a.sync.owner().cmp(b.sync.owner()));
    let mismatches: Vec<_> = all.extract_if(.., |it| args.mismatch(&it.status.report).is_some()).collect();
    if all.is_empty() {
        let message = match mismatches.first().and_then(|it| args.mismatch(&it.status.report)) {
            Some(mismatch) => format!("{owner} {mismatch}, so nothing was approved; see what it holds with `{status}`"),
            None => format!("{owner} holds no deletion, so there is nothing to approve; see `{status}`"),
        };
        return Err(failed(message).into());
    }
    let lines = |verb: &str| -> String {
        let of = |holding: &Holding| {
            let whose = if holding.sync.owner() == owner {
                String::new()
            } else {
                format!(" of {}", holding.sync.owner().name)
            };
            let line = |it: &ObjectReport| safe(format!("{verb:<8} {}{whose}: {}", it.id(), it.message)) + "\n";
            holding.status.report.held().map(line).collect::<String>()
        };
        all.iter().map(of).collect()
    };
    let deletions = counted(all.iter().map(|it| it.status.report.held().count()).sum(), "deletion");
    if args.revision.is_none() && args.holds.is_none() && !args.yes && can_ask() {
        let listed = lines("held");
        if !ask(&format!("{listed}Approve {deletions} for {owner}? [y/N] "))? {
            return Err(failed("nothing was approved").into());
        }
    }
    for Holding { sync, status } in &all {
        sync.perform(&Request::Approve { serial: status.root.serial }, context).await?;
    }
    if context.output == Format::Text {
        print(&lines("approve"))?;
    }
    let is_deleted = all.iter().any(|it| it.status.root.controls.retiring && it.sync.owner() == owner);
    let maker = if is_deleted { "the Sync's deletion" } else { "the next pass" };
    sync.confirm(&format!("approved {deletions}, which {maker} makes"), context).await?;
    Ok(if is_whole { Exit::Succeeded } else { Exit::Failed })
}

async fn holding(sync: Subject) -> Result<Holding, SyncError> {
    Ok(Holding { status: sync.status().await?, sync })
}

/// A set has no objects, and stands for the Syncs that it no longer generates. Also says if all of those could be read.
async fn holdings(sync: &Subject, context: &Context) -> Result<(Vec<Holding>, bool), SyncError> {
    let own = holding(sync.clone()).await?;
    let settings = &own.status.root.settings;
    if !settings.is_set {
        return Ok((vec![own], true));
    }
    let top = settings.lineage.as_ref().map_or(sync.owner(), |it| &it.root);
    let cluster = match sync {
        Subject::Recorded(sync) => &sync.cluster,
        Subject::Served(server, owner) => {
            let is_leaving =
                |it: &Summary| it.parent == Some(owner.to_string()) && it.synopsis.marks.contains(&Mark::Deleting);
            let leaving = server.summaries().await?.into_iter().filter(is_leaving);
            let each = leaving.map(|it| holding(Subject::Served(server.clone(), it.owner)));
            return Ok((futures::future::try_join_all(each).await?, true));
        }
    };
    let roster = Store::new(cluster, top).roster().await?;
    let resolver = &context.resolver();
    let read = async |child: &Enrolled| {
        let read = async {
            let cluster = resolver.cluster_at(Some(cluster.clone()), &child.cluster, None, None).await?;
            holding(Subject::Recorded(Recorded::on(cluster.failing_fast(), child.owner.clone()))).await
        };
        let read = fleet::in_time(read).await;
        read.inspect_err(|problem| logging::error(format_args!("{}: {problem}", child.owner.name)))
    };
    let leaving =
        engine::operation::all(roster.descendants(sync.owner()).filter(|it| it.is_leaving).collect(), read).await;
    let is_whole = leaving.iter().all(Result::is_ok);
    // Whoever can edit the roster must not get another Sync's deletions approved by that.
    let is_ours = |it: &Holding| it.status.root.settings.lineage.as_ref().is_some_and(|it| it.root == *top);
    Ok((leaving.into_iter().flatten().filter(is_ours).collect(), is_whole))
}

async fn forget(sync: Recorded, names: &[String], context: &Context) -> Result<Exit, Failure> {
    let roster = sync.store.roster().await?;
    let mut children = Vec::new();
    for name in names {
        let child = roster.children.iter().find(|it| it.owner.name == *name);
        let child = child.ok_or_else(|| failed(format!("{} has no child called {name}", sync.owner)))?;
        if child.description.is_some() || child.cluster.is_empty() {
            let why = if child.description.is_some() { "is still declared" } else { "is on this cluster" };
            return Err(failed(format!("{name} {why}, so nothing was forgotten")).into());
        }
        children.push(&child.owner);
    }
    sync.store.edit_roster(|roster| children.iter().for_each(|child| roster.forget(child))).await?;
    Subject::Recorded(sync).confirm(&format!("has forgotten {}; nothing was deleted", names.join(", ")), context).await
}

impl Args {
    /// How the holds differ from those that the command names.
    fn mismatch(&self, report: &SyncReport) -> Option<String> {
        let now = report.approval()?;
        match self.revision.as_ref().filter(|expected| !revision::is_named(&now.revision, expected)) {
            Some(expected) if now.revision.is_empty() => {
                Some(format!("could not read its source in its last pass, and so is not at {expected}"))
            }
            Some(expected) => Some(format!("is at {} now, not {expected}", short_id(&now.revision))),
            None => {
                let differs = self.holds.as_ref().is_some_and(|token| *token != now.token);
                differs.then(|| "holds other deletions now than those that were shown".into())
            }
        }
    }
}
