//! `install-renderers`: downloads kustomize, Helm and sops.

use super::errors::{failed, usage};
use super::terminal::{print, print_json, safe};
use super::{Context, Exit, Failure, Format, logging};
use crate::model::SyncError;
use crate::render::renderers::{self, Renderer};
use clap::builder::PossibleValuesParser;
use serde_json::json;
use std::path::PathBuf;

/// Download those of kustomize, Helm and sops that are missing, at pinned versions and checksums
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier install-renderers
  sudo espalier install-renderers helm sops --to /usr/local/bin")]
pub struct Args {
    /// The programs [default: all]
    #[arg(value_name = "PROGRAM", value_parser = PossibleValuesParser::new(renderers::ALL.map(|it| it.name)))]
    names: Vec<String>,
    /// Install those that this folder lacks [default: $XDG_DATA_HOME/espalier/bin, which is searched after PATH]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Install the pinned version even where one is present
    #[arg(long)]
    replace: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let folder = args.to.clone().or_else(renderers::own_folder);
    let folder = folder.ok_or_else(|| usage("there is no home folder to install into; pass --to DIR"))?;
    let is_chosen = |it: &Renderer| args.names.is_empty() || args.names.iter().any(|name| name == it.name);
    let mut done = Vec::new();
    let mut problems = Vec::new();
    for renderer in renderers::ALL.into_iter().filter(is_chosen) {
        let name = renderer.name;
        let present = match &args.to {
            Some(folder) => Some(folder.join(name)).filter(|file| file.exists()),
            None => renderer.file(),
        };
        let outcome = match present.filter(|_| !args.replace) {
            Some(file) => Ok(("kept", file)),
            None => install(renderer, folder.clone(), context).await.map(|file| ("installed", file)),
        };
        match outcome {
            Ok((action, file)) if context.output == Format::Json => {
                done.push(json!({"name": name, "action": action, "file": file.to_string_lossy()}));
            }
            Ok((action, file)) => print(&format!("{action:<10} {}\n", safe(file.display())))?,
            Err(problem) => problems.push(problem),
        }
    }
    if context.output == Format::Json {
        print_json(&json!({"renderers": done}))?;
    }
    if problems.is_empty() { Ok(Exit::Succeeded) } else { Err(problems.into()) }
}

async fn install(renderer: Renderer<'static>, folder: PathBuf, context: &Context) -> Result<PathBuf, SyncError> {
    let name = renderer.name;
    let policy = context.fetching.policy(None);
    logging::note(format_args!("downloading {name} {}", renderer.version));
    let installing = tokio::task::spawn_blocking(move || renderer.install(&folder, &policy));
    let file = installing.await.map_err(|error| failed(format!("cannot install {name}: {error}")))??;
    match renderer.file() {
        Some(used) if used.canonicalize().ok() == file.canonicalize().ok() => {}
        Some(used) => logging::warn(format_args!("espalier runs {}, which comes first on PATH", used.display())),
        None => logging::warn(format_args!("espalier does not find {} until its folder is on PATH", file.display())),
    }
    Ok(file)
}
