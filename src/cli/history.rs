//! `history`: a Sync's releases.

use super::named::Named;
use super::server::ServerFlag;
use super::subject::Subject;
use super::terminal::{print, print_json, safe};
use super::view::{Table, outcome_style, short_id};
use super::{Context, Exit, Failure, Format, logging};
use crate::model::Outcome;
use crate::model::error::first_few;
use crate::model::release::{Release, Version};
use crate::model::units::moment;
use serde_json::json;

/// List a Sync's releases, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:
  espalier history shop")]
pub struct Args {
    /// The Sync
    name: Named,
    /// List who has suspended, resumed, reconciled, rolled back, promoted or approved, in place of the releases
    #[arg(long)]
    actions: bool,
    #[command(flatten)]
    pub server: ServerFlag,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let sync = Subject::open(args.name, context).await?;
    let root = sync.root().await?;
    let owner = sync.owner();
    // The settings are dropped, so that inline values are not printed.
    let shown = |release: &Release| {
        let latest = release.latest.clone().map(|it| Box::new(Version { settings: None, ..*it }));
        Release { settings: None, latest, ..release.clone() }
    };
    let newest_first: Vec<_> = root.history.iter().rev().map(shown).collect();
    let actions: Vec<_> = root.controls.actions.iter().rev().collect();
    if context.output == Format::Json {
        let mut all = json!({"name": owner.name, "namespace": owner.namespace, "pinned": root.controls.pin});
        (all["history"], all["actions"]) = (json!(newest_first), json!(actions));
        print_json(&all)?;
        return Ok(Exit::Succeeded);
    }
    if args.actions {
        let mut table = Table::new(&["TIME", "ACTION", "BY", "DETAIL"]);
        actions.iter().for_each(|it| table.push([&moment(it.at), &it.action, &it.by, &it.detail].map(safe)));
        print(&table.to_string())?;
        return Ok(Exit::Succeeded);
    }
    let headings = [
        "RELEASE", "REVISION", "TIME", "OUTCOME", "HEALTH", "CHART", "IMAGES", "WRITTEN", "PRUNED", "BY", "AUTHOR",
        "SUBJECT",
    ];
    let mut table = Table::new(&headings);
    newest_first.iter().for_each(|release| table.push(row(release)));
    print(&table.to_string())?;
    if let Some(pin) = &root.controls.pin {
        let clear = context.command_for("rollback", owner, &["--clear"]);
        logging::note(format_args!("{} is pinned to {} until `{clear}`", owner.name, safe(pin.label())));
    }
    Ok(Exit::Succeeded)
}

fn row(release: &Release) -> [String; 12] {
    let outcome = if release.outcome == Outcome::Skipped { "unfinished".into() } else { release.outcome.to_string() };
    let how = match release.repeats {
        Some(earlier) if release.rollback => format!(" (rollback to {earlier})"),
        _ if release.rollback => " (rollback)".into(),
        _ => String::new(),
    };
    let bad = if release.bad { ", bad" } else { "" };
    let broken = if release.broken.is_empty() { "" } else { ", broken child" };
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { safe(text) };
    [
        release.number.to_string(),
        short_id(&release.revision.id),
        moment(release.at),
        format!("{}{how}{bad}{broken}", outcome_style(release.outcome).apply_to(outcome)),
        release.health().into(),
        or_dash(first_few(&release.charts, 2)),
        or_dash(first_few(&release.images, 2)),
        release.written.to_string(),
        release.pruned.to_string(),
        or_dash(by(release)),
        or_dash(release.revision.author.clone()),
        safe(&release.revision.subject),
    ]
}

fn by(release: &Release) -> String {
    let Some(promotion) = &release.promotion else { return release.by.clone() };
    let how = if promotion.skips_gates { "skipped the gates" } else { "approved" };
    let reason = if promotion.reason.is_empty() { String::new() } else { format!(": {}", promotion.reason) };
    format!("{} ({how}{reason})", promotion.by)
}
