//! The commands, and which file runs each.

use super::context::Context;
use super::exit::{Exit, Failure};
use super::globals::{Format, Globals};
use super::{
    approve, bootstrap, check, completions, delete, diff, errors, health, history, import, install, install_renderers,
    man, migrate, promote, reconcile, render, resume, rollback, schema, status, suspend, sync, ui, uninstall, why,
};

/// Keeps a Kubernetes cluster equal to a Git repository
#[derive(clap::Parser)]
#[command(name = "espalier", version, max_term_width = 120)]
#[command(after_help = "Examples:
  espalier diff --name shop --repo https://git.example/shop.git --path deploy/prod
  espalier sync --once --name shop --repo https://git.example/shop.git --path deploy/prod
  espalier status shop

Exit status: 0 succeeded, 1 failed, 2 bad usage or config, 3 deletions held, 4 skipped or waiting.")]
pub struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) globals: Globals,
}

#[derive(clap::Subcommand)]
pub enum Command {
    Sync(Box<sync::Args>),
    Diff(Box<diff::Args>),
    Render(Box<render::Args>),
    Status(status::Args),
    History(history::Args),
    Ui(Box<ui::Args>),
    Why(why::Args),
    Approve(approve::Args),
    Promote(promote::Args),
    Reconcile(reconcile::Args),
    Suspend(suspend::Args),
    Resume(resume::Args),
    Rollback(rollback::Args),
    Delete(delete::Args),
    Health(health::Args),
    Migrate(Box<migrate::Args>),
    Import(import::Args),
    Bootstrap(Box<bootstrap::Args>),
    Check(Box<check::Args>),
    Install(install::Args),
    Uninstall(uninstall::Args),
    InstallRenderers(install_renderers::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    /// `definition` gives every command and flag.
    pub(super) async fn run(self, context: &Context, definition: fn() -> clap::Command) -> Result<Exit, Failure> {
        if context.output == Format::Markdown && !matches!(self, Self::Diff(_)) {
            return Err(errors::usage("only `espalier diff` writes Markdown; use -o text or -o json").into());
        }
        match self {
            Self::Sync(args) => sync::run(*args, context).await,
            Self::Diff(args) => diff::run(*args, context).await,
            Self::Render(args) => render::run(*args, context).await,
            Self::Status(args) => status::run(args, context).await,
            Self::History(args) => history::run(args, context).await,
            Self::Ui(args) => ui::run(*args, context).await,
            Self::Why(args) => why::run(args, context).await,
            Self::Approve(args) => approve::run(args, context).await,
            Self::Promote(args) => promote::run(args, context).await,
            Self::Reconcile(args) => reconcile::run(args, context).await,
            Self::Suspend(args) => suspend::run(args, context).await,
            Self::Resume(args) => resume::run(args, context).await,
            Self::Rollback(args) => rollback::run(args, context).await,
            Self::Delete(args) => delete::run(args, context).await,
            Self::Health(args) => health::run(&args, context),
            Self::Migrate(args) => migrate::run(*args, context).await,
            Self::Import(args) => import::run(args, context).await,
            Self::Bootstrap(args) => bootstrap::run(*args, context).await,
            Self::Check(args) => check::run(*args, context).await,
            Self::Install(args) => install::run(&args, context),
            Self::Uninstall(args) => uninstall::run(args, context).await,
            Self::InstallRenderers(args) => install_renderers::run(args, context).await,
            Self::Schema(_) => schema::run(),
            Self::Completions(args) => completions::run(&args, definition()),
            Self::Man(args) => man::run(&args, definition()),
        }
    }

    /// The console to ask, for the commands that can.
    pub(super) fn server(&self) -> Option<url::Url> {
        let flag = match self {
            Self::Status(status::Args { selection, .. })
            | Self::Promote(promote::Args { selection, .. })
            | Self::Reconcile(reconcile::Args { selection, .. })
            | Self::Suspend(suspend::Args { selection, .. })
            | Self::Resume(resume::Args { selection, .. }) => &selection.server,
            Self::History(history::Args { server, .. })
            | Self::Approve(approve::Args { server, .. })
            | Self::Rollback(rollback::Args { server, .. }) => server,
            _ => return None,
        };
        flag.server.clone()
    }

    pub(super) fn is_daemon(&self) -> bool {
        matches!(self, Self::Sync(args) if !args.once)
    }

    /// For the commands that print a report even when they fail: the name of its Sync, if that is known.
    pub(super) fn reports_on(&self) -> Option<&str> {
        match self {
            Self::Sync(args) if args.once => Some(args.source.name.as_deref().unwrap_or_default()),
            Self::Diff(args) => Some(args.source.name.as_deref().unwrap_or_default()),
            Self::Status(args) => Some(args.name.as_ref().map_or("", |named| &named.name)),
            Self::Delete(args) => Some(&args.name.name),
            Self::Migrate(args) => Some(args.name().unwrap_or_default()),
            _ => None,
        }
    }
}
