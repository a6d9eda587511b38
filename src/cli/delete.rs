//! `delete`: finalizes a Sync, using only its ledger.

use super::context::interruption;
use super::errors::{failed, usage};
use super::flags::AllowPruneFlag;
use super::named::Named;
use super::progress::Meter;
use super::recorded::Recorded;
use super::terminal::{ask, can_ask, print, print_json};
use super::{Context, Exit, Failure, Format, logging, view};
use crate::cluster::ledger::Store;
use crate::engine::{self, Finalization, Options, SyncContext};
use crate::model::owner::OwnerKind;
use crate::model::units::DurationSpec;
use crate::model::{Action, Outcome, Owner, Policy, Report, SyncError, SyncReport};
use crate::resolve::tree::finalize;
use std::sync::Arc;

/// Delete a Sync's objects, or leave them running if it keeps them, then remove its ledger
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier delete shop
  espalier delete shop --yes --keep-objects

Take the Sync out of every config too, or the next pass brings it back. Delete a Sync resource with kubectl.")]
pub struct Args {
    /// The Sync
    pub name: Named,
    /// Do not show the plan and ask first
    #[arg(short, long)]
    yes: bool,
    /// Leave the objects running, or with =false delete them [default: as recorded]
    #[arg(long, env = "ESPALIER_KEEP_OBJECTS")]
    keep_objects: Option<bool>,
    /// Make the deletions that would be held; those that destroy data only with =data
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, default_missing_value = "size")]
    allow_prune: Option<AllowPruneFlag>,
    /// Go ahead even outside the Sync's windows
    #[arg(long)]
    ignore_windows: bool,
    /// Go ahead even if the Sync is suspended
    #[arg(long)]
    ignore_suspension: bool,
    /// The longest it may take [default: 5m]
    #[arg(long, env = "ESPALIER_TIMEOUT", value_name = "DURATION")]
    timeout: Option<DurationSpec>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    if args.name.kind != OwnerKind::Sync {
        return Err(usage("delete a ManagedResource with kubectl").into());
    }
    let Recorded { cluster, owner, .. } = Recorded::open(args.name, context).await?;
    let ctx = context.resolver().recorded_context(&cluster, &owner).await?;
    let policy = Policy {
        keep_objects: args.keep_objects.or(ctx.policy.keep_objects),
        timeout: args.timeout.map_or(ctx.policy.timeout, |timeout| timeout.0),
        ..(*ctx.policy).clone()
    };
    let options = Options {
        allow_prune: AllowPruneFlag::allowed(args.allow_prune),
        ignore_windows: args.ignore_windows,
        ignore_suspension: args.ignore_suspension,
        ..Options::default()
    };
    let agent = engine::user_name(&cluster, &ctx.agent).await.into();
    let ctx = SyncContext { policy: Arc::new(policy), options, agent, ..ctx };
    if let Some(reason) = Store::new(&cluster, &ctx.policy.owner).root().await?.and_then(|root| ctx.suspension(&root)) {
        return Err(failed(format!("{reason}, or pass --ignore-suspension")).into());
    }
    if !args.yes
        && let Some(exit) = refusal(&ctx, context).await?
    {
        return Ok(exit);
    }
    let ctx = SyncContext { cancel: interruption()?, progress: Arc::new(Meter::new(&owner.name)).listener(), ..ctx };
    let mut report = Report { syncs: finalize(&context.resolver(), &ctx, None, Finalization::Now).await };
    drop(ctx);
    for retired in report.syncs.iter_mut().filter(|it| it.outcome == Outcome::Succeeded) {
        retired.message = "the Sync is deleted".into();
    }
    view::print_passes(&report, context.output, &|held| {
        let owner = &Owner::sync(&held.namespace, &held.name);
        let approve = context.approve_command(held);
        let keep = context.command_for("delete", owner, &["--yes", "--keep-objects"]);
        format!("run `{approve}` and delete again; to leave them running, `{keep}`")
    })?;
    Ok(Exit::of(&report.syncs))
}

/// Shows the plan and asks for confirmation. Returns `None` to go ahead, or else the exit status.
async fn refusal(ctx: &SyncContext, context: &Context) -> Result<Option<Exit>, SyncError> {
    let format = context.output;
    let mut plans = finalize(&context.resolver(), ctx, None, Finalization::Preview).await;
    let mut plan = plans.pop().unwrap_or_default();
    for child in plans {
        plan.outcome = if child.outcome == Outcome::Failed { child.outcome } else { plan.outcome };
        plan.errors.extend(child.errors);
        plan.objects.extend(child.objects);
    }
    plan.objects.iter_mut().for_each(|object| object.diff.clear());
    if format == Format::Text {
        print(&view::object_lines(&plan))?;
    }
    let exit = if plan.outcome == Outcome::Failed {
        Exit::Failed
    } else if format == Format::Text && can_ask() {
        let is_agreed = ask(&format!("Delete Sync {}, which {}? [y/N] ", ctx.policy.owner, consequence(&plan)))?;
        if is_agreed {
            return Ok(None);
        }
        logging::note("nothing was deleted");
        Exit::Failed
    } else {
        let owner = &ctx.policy.owner;
        plan.errors.push(usage(format!("deleting Sync {owner} {}; pass --yes to go ahead", consequence(&plan))));
        plan.outcome = Outcome::Failed;
        Exit::Usage
    };
    view::tell_problems(&plan, false);
    if format == Format::Json {
        print_json(&Report { syncs: vec![plan] })?;
    }
    Ok(Some(exit))
}

fn consequence(plan: &SyncReport) -> String {
    let mut text = format!("deletes {}", view::counted(plan.count(Action::Prune), "object"));
    for (action, words) in [(Action::Keep, "leaves"), (Action::Hold, "holds")] {
        if plan.count(action) > 0 {
            text += &format!(" and {words} {}", plan.count(action));
        }
    }
    text
}
