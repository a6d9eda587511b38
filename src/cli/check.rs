//! `check`: says what is wrong with a set-up.

use super::errors::failed;
use super::flags::{PolicyFlags, SourceFlags};
use super::install::{self, DEFAULT_NAMESPACE};
use super::loader::{Loaded, Loader};
use super::terminal::{print, print_json, safe};
use super::view::{self, Table};
use super::{Context, Exit, Failure, Format, diff, render};
use crate::engine::Options;
use crate::model::revision::short;
use crate::model::{Action, Outcome, SyncReport};
use crate::ops::setup::findings::{self, Finding, Grade};
use console::Style;
use serde_json::json;
use std::collections::BTreeSet;

const UNNAMED: &str = "unnamed";

/// Say what is wrong with a set-up: the cluster, rights, the agent, renderers, sources and keys; writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier check
  espalier check --config /etc/espalier
  espalier check --repo git@git.example:ops/fleet.git --path clusters/prod --decryption-dir ./keys

A source that is named is fetched, rendered and tried in a dry run, from this machine and with your rights.
Exit status: 0 nothing has failed, though there may be warnings; 1 something has.")]
pub struct Args {
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub async fn run(Args { mut source, policy }: Args, context: &Context) -> Result<Exit, Failure> {
    let (of_cluster, cluster) = findings::of_cluster(context.connect().await.map(|(cluster, _)| cluster)).await;
    let mut all = vec![of_cluster];
    let namespace = context.namespace().await;
    if source.config.is_none() && source.names_a_source() {
        source.name.get_or_insert(UNNAMED.into());
    }
    let loader = Loader::new(context, source, policy, Default::default());
    let loader = if cluster.is_some() { loader } else { loader.offline(UNNAMED) };
    let loaded = (!loader.is_blank()).then(|| loader.load_some()).transpose()?;
    if let Some(cluster) = &cluster {
        let own = loaded.iter().flat_map(|it| &it.chosen).filter(|sync| sync.hops().is_empty());
        for namespace in own.map(|sync| &sync.namespace).collect::<BTreeSet<_>>() {
            all.push(findings::of_rights(cluster, namespace, Grade::Failed).await);
        }
        if loaded.is_none() {
            all.push(findings::of_rights(cluster, &namespace, Grade::Warning).await);
            let manifests = install::for_syncs(DEFAULT_NAMESPACE, None, false)?;
            all.extend(findings::of_agents(cluster, &namespace, &manifests).await);
        }
    }
    let renderers = tokio::task::spawn_blocking(findings::of_renderers).await;
    all.extend(renderers.map_err(|error| failed(format!("cannot look for the renderers: {error}")))?);
    if let Some(loaded) = loaded {
        for sync in &loaded.chosen {
            all.extend(findings::of_keys(sync, cluster.as_ref()).await);
        }
        all.extend(try_out(&loader, loaded, cluster.is_some(), context).await);
    }
    show(&all, context.output)?;
    Ok(if all.iter().any(|it| it.result == Grade::Failed) { Exit::Failed } else { Exit::Succeeded })
}

/// With no cluster to ask, a source can still be fetched and rendered.
async fn try_out(loader: &Loader, loaded: Loaded, has_cluster: bool, context: &Context) -> Vec<Finding> {
    let mut reports = Vec::new();
    if has_cluster {
        reports = diff::previews(loader, loaded, Options::default(), context).await;
    } else {
        for sync in &loaded.chosen {
            reports.extend(render::units_of(sync, &context.resolver(), false).await.into_iter().map(|it| it.report));
        }
    }
    reports.iter().flat_map(|report| of_report(report, has_cluster)).collect()
}

fn of_report(report: &SyncReport, is_dry_run: bool) -> Vec<Finding> {
    let finding =
        |grade, message: &dyn std::fmt::Display| Finding::new(format!("Sync {}", report.name), grade, message);
    let revision = short(&report.revision);
    let mut all: Vec<_> = report.errors.iter().map(|problem| finding(Grade::Failed, problem)).collect();
    let claimed: Vec<_> = report.objects.iter().filter(|object| object.is_claimed).collect();
    if let Some(first) = claimed.first() {
        // With no name, it cannot tell the Sync's own objects from those of another.
        let is_unnamed =
            report.name == UNNAMED || report.parent.as_ref().is_some_and(|it| it.ends_with(&format!("/{UNNAMED}")));
        let (grade, advice) = match is_unnamed {
            true => (Grade::Warning, "if that is this Sync, give its --name and -n".into()),
            false => (Grade::Failed, format!("{}: {}", first.id(), first.message)),
        };
        all.push(finding(
            grade,
            &format_args!("another owner has {}; {advice}", view::counted(claimed.len(), "object")),
        ));
    }
    all.extend(view::warnings(report).iter().map(|warning| finding(Grade::Warning, warning)));
    all.extend(match report.outcome {
        Outcome::Failed if !report.errors.is_empty() => None,
        Outcome::Failed => Some(finding(Grade::Failed, &view::diff::gist(report))),
        Outcome::Skipped => Some(finding(Grade::Warning, &format_args!("not tried: {}", report.message))),
        _ if !is_dry_run => Some(finding(Grade::Ok, &format_args!("{revision} renders"))),
        _ => {
            let grade = if report.count(Action::Hold) > 0 { Grade::Warning } else { Grade::Ok };
            Some(finding(grade, &format_args!("{revision} renders and passes a dry run: {}", view::diff::gist(report))))
        }
    });
    all
}

fn show(findings: &[Finding], format: Format) -> Result<(), Failure> {
    if format == Format::Json {
        return Ok(print_json(&json!({"checks": findings}))?);
    }
    let mut table = Table::new(&["RESULT", "CHECK", "DETAIL"]);
    for Finding { subject, result, message } in findings {
        let result = match result {
            Grade::Ok => Style::new().green().apply_to("ok"),
            Grade::Warning => Style::new().yellow().apply_to("warning"),
            Grade::Failed => Style::new().red().apply_to("failed"),
        };
        table.push([result.to_string(), safe(subject), safe(message.split_whitespace().collect::<Vec<_>>().join(" "))]);
    }
    Ok(print(&table.to_string())?)
}
