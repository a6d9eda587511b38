//! `import`: Syncs from the objects of Flux and Argo CD.

mod gather;

use super::errors::failed;
use super::terminal::{print, print_json, safe};
use super::view::counted;
use super::{Context, Exit, Failure, Format, logging};
use crate::compat::{self, Choices, Converted, Import, Note};
use crate::model::yaml::to_yaml;
use crate::resolve::config;
use serde_json::json;
use std::io::IsTerminal as _;
use std::path::PathBuf;

/// Print Syncs for Flux Kustomizations and HelmReleases and Argo CD Applications, and list what is not carried over
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier import clusters/production > espalier.yaml
  espalier import --from-cluster -n argocd > espalier.yaml

Nothing is written to the cluster, and the Syncs only observe unless --adopt is given.
A HelmRelease gives the Sync helmrelease.NAME. Suspend a HelmRelease before it is deleted or pruned, or Flux
uninstalls its release.")]
pub struct Args {
    /// Files, or folders to search; - is standard input
    #[arg(default_value = "-", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read the cluster's objects, in every namespace unless -n names one
    #[arg(long, conflicts_with = "paths")]
    from_cluster: bool,
    /// Print Syncs that take the objects over, except where a blocking setting was lost
    #[arg(long)]
    adopt: bool,
    /// The Git repository or oci:// artifact to use for a Flux source that is not in the input
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// The branch, tag, commit or digest of --repo [default: the remote's HEAD, or latest]
    #[arg(long = "ref", value_name = "REF", requires = "repo")]
    reference: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let (found, unread) = match args.from_cluster {
        true => gather::from_cluster(context).await?,
        false => gather::from_paths(&args.paths, context.given_namespace.as_deref())?,
    };
    let choices = Choices { is_run: false, adopt: args.adopt, repo: args.repo, reference: args.reference };
    let mut import = compat::convert(&found, &choices, config::validate);
    import.left_out.extend(unread);
    let notes: Vec<_> = import.syncs.iter().flat_map(|sync| &sync.notes).chain(&import.left_out).collect();

    if context.output == Format::Json {
        let syncs: Vec<_> = import.syncs.iter().map(Converted::document).collect();
        print_json(&json!({"syncs": syncs, "notes": notes}))?;
        // A script that stops at the failure shows only standard error.
        if import.syncs.is_empty() {
            notes.iter().for_each(logging::warn);
        }
    } else {
        print(&as_yaml(&import))?;
        // On a terminal, the YAML comments have already shown the notes.
        if !std::io::stdout().is_terminal() {
            notes.iter().for_each(logging::warn);
        }
    }
    if import.syncs.is_empty() {
        return Err(
            failed("no Sync was made, as the input has no usable Kustomization, HelmRelease or Application").into()
        );
    }
    let observing = import.syncs.iter().filter(|sync| !sync.spec.adopt).count();
    let syncs = counted(import.syncs.len(), "Sync");
    let notes = counted(notes.len(), "note");
    logging::note(format!("{syncs} ({observing} with mode: observe), and {notes} on what was not carried over"));
    Ok(Exit::Succeeded)
}

/// Formats the Syncs as YAML, with the notes as comments so that they stay with the file.
fn as_yaml(import: &Import) -> String {
    let comment = |note: &Note| format!("# - {}\n", safe(Note { source: None, ..note.clone() }));
    let comments = |notes: &[Note]| notes.iter().map(comment).collect::<String>();
    let documents = import.syncs.iter().map(|sync| {
        let place = sync.from.position.as_ref().map(|position| format!(" in {position}")).unwrap_or_default();
        let title = safe(format_args!("{}{place}", sync.from.id));
        format!("---\n# From {title}\n{}{}", comments(&sync.notes), to_yaml(&sync.document()))
    });
    let heading = if import.left_out.is_empty() { "" } else { "# Left out:\n" };
    format!("{heading}{}{}", comments(&import.left_out), documents.collect::<String>())
}
