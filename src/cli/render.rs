//! `render`: the manifests as they are read.

use super::errors::{failed, usage};
use super::flags::SourceFlags;
use super::loader::Loader;
use super::terminal::{print, print_json};
use super::view::manifests::{Masking, Tally};
use super::{Context, Exit, Failure, Format, logging, view};
use crate::api::sync::Sync;
use crate::model::document::Treatment;
use crate::model::{Manifest, Outcome, Rendered, Report, SyncError, SyncReport};
use crate::plan::chart::id_as_written;
use crate::resolve::SyncResolver;
use crate::resolve::tree::{Expander, Refresh, Use};
use std::collections::BTreeSet;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

/// Print the rendered manifests, without espalier's label and annotation; needs no cluster and no name
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier render --dir deploy/prod
  espalier render --config espalier.yaml --name shop -o json
  espalier render --dir . --path clusters/prod --expand --placeholders --output-dir rendered")]
pub struct Args {
    #[command(flatten)]
    source: SourceFlags,
    /// Print secret values, in place of ***
    #[arg(long, help_heading = None)]
    show_secrets: bool,
    /// Write NAME.yaml here for each Sync; with -o json, print a report on them
    #[arg(long, value_name = "DIR", help_heading = None)]
    output_dir: Option<PathBuf>,
    /// Write the Syncs that render even if others do not, and exit 1
    #[arg(long, requires = "output_dir", help_heading = None)]
    continue_on_error: bool,
    /// Need no key and use no cluster: encrypted and cluster-only values become placeholders, which are listed, and all other values of Secrets are masked
    #[arg(long, help_heading = None)]
    placeholders: bool,
}

/// One Sync, and its manifests unless it has failed.
pub struct Unit {
    pub report: SyncReport,
    rendered: Option<Rendered>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    // The default release name is the one that `helm template` uses.
    let loader =
        Loader::new(context, args.source.clone(), Default::default(), Default::default()).offline("release-name");
    let (loader, resolver) = match args.placeholders {
        true => (loader.without_cluster(), context.resolver().without_cluster()),
        false => (loader, context.resolver()),
    };
    let mut units = Vec::new();
    for sync in loader.load_some()?.chosen {
        units.extend(units_of(&sync, &resolver, args.placeholders).await);
    }
    let is_many = units.iter().any(|unit| unit.report.parent.is_some()) || args.output_dir.is_some();
    let has_failed = units.iter().any(|unit| unit.rendered.is_none());
    if has_failed && !is_many {
        return Err(units.into_iter().flat_map(|unit| unit.report.errors).collect::<Vec<_>>().into());
    }
    units.iter().for_each(|unit| view::tell_problems(&unit.report, is_many));
    let masking = match (args.show_secrets, args.placeholders) {
        (true, _) => Masking::Nothing,
        (false, false) => Masking::KnownValues,
        (false, true) => Masking::AllSecrets,
    };
    let tally = match &args.output_dir {
        // Write nothing unless everything is rendered, since partial output could be piped into a prune.
        _ if has_failed && !args.continue_on_error => Tally::default(),
        Some(folder) => write_files(folder, &units, masking)?,
        None => print_all(&units, context.output, masking)?,
    };
    tally.warnings().for_each(logging::warn);
    if args.output_dir.is_some() && context.output == Format::Json {
        print_json(&Report { syncs: units.into_iter().map(|unit| unit.report).collect() })?;
    }
    Ok(if has_failed { Exit::Failed } else { Exit::Succeeded })
}

pub async fn units_of(sync: &Arc<Sync>, resolver: &SyncResolver, has_placeholders: bool) -> Vec<Unit> {
    let unit = |report: SyncReport, rendered: Option<Rendered>| {
        let warnings = rendered.iter().flat_map(|it| it.warnings.clone()).collect();
        Unit {
            rendered: rendered.filter(|_| report.outcome != Outcome::Failed),
            report: SyncReport { warnings, ..report },
        }
    };
    if !sync.spec.expand {
        return vec![match resolver.render(sync, has_placeholders).await {
            Ok((revision, rendered)) => {
                unit(SyncReport { revision: revision.id, ..SyncReport::new(&sync.owner()) }, Some(rendered))
            }
            Err(problems) => unit(SyncReport::failed(&sync.owner(), problems), None),
        }];
    }
    let usage = if has_placeholders { Use::Placeholders } else { Use::Offline };
    let expansion = Expander::new(resolver, sync, None, usage).expand(Refresh::since(Instant::now())).await;
    let is_applied = |manifest: &Manifest| {
        matches!(
            Treatment::of(&id_as_written(&manifest.value()).group_kind()),
            Treatment::Apply | Treatment::ApplyIfServed
        )
    };
    let of_node = |node: &crate::resolve::tree::Node| {
        let mut rendered = node.content().and_then(|content| content.rendered.clone());
        rendered.iter_mut().for_each(|it| it.manifests.retain(is_applied));
        unit(node.report(), rendered)
    };
    expansion.in_order().into_iter().map(of_node).collect()
}

fn print_all(units: &[Unit], format: Format, masking: Masking) -> Result<Tally, SyncError> {
    let (start, between, end) = match format {
        Format::Json => ("{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n", ",\n", "\n]}\n"),
        _ => ("", "---\n", ""),
    };
    print(start)?;
    let mut tally = Tally::default();
    let all = units.iter().flat_map(|unit| &unit.rendered).flat_map(|it| masking.texts(it, format));
    for (index, (text, own)) in all.enumerate() {
        tally.add(own);
        print(&format!("{}{text}", if index == 0 { "" } else { between }))?;
    }
    print(end).map(|()| tally)
}

fn write_files(folder: &Path, units: &[Unit], masking: Masking) -> Result<Tally, SyncError> {
    let mut names = BTreeSet::new();
    if let Some(Unit { report, .. }) = units.iter().find(|unit| !names.insert(&unit.report.name)) {
        return Err(usage(format!(
            "two namespaces have a Sync called {}, and would share a file; rename one",
            report.name
        )));
    }
    let cannot = |path: &Path, error: std::io::Error| failed(format!("cannot write {}: {error}", path.display()));
    std::fs::create_dir_all(folder).map_err(|error| cannot(folder, error))?;
    let mut tally = Tally::default();
    for Unit { report, rendered } in units {
        let path = folder.join(format!("{}.yaml", report.name));
        // An earlier run's file must not pass for this one's, and a link must not lead elsewhere.
        std::fs::remove_file(&path).or_else(|error| {
            if error.kind() == std::io::ErrorKind::NotFound { Ok(()) } else { Err(cannot(&path, error)) }
        })?;
        let Some(rendered) = rendered else { continue };
        let (texts, each): (Vec<_>, Vec<_>) = masking.texts(rendered, Format::Text).unzip();
        let is_private = masking == Masking::Nothing || each.iter().any(|own| own.exposed > 0);
        each.into_iter().for_each(|own| tally.add(own));
        let file = std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(if is_private { 0o600 } else { 0o666 })
            .open(&path);
        file.and_then(|mut file| file.write_all(texts.join("---\n").as_bytes()))
            .map_err(|error| cannot(&path, error))?;
    }
    Ok(tally)
}
