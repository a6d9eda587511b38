//! `health`: the verdict on each object in a file.

use super::errors::usage;
use super::terminal::{print, print_json, safe};
use super::{Context, Exit, Failure, Format, input, logging};
use crate::api::sync::HealthRule;
use crate::health::HealthChecker;
use crate::model::{ObjectId, SyncError};
use crate::render::read_objects;
use crate::resolve::config;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Judge the health of each object in a file, taken as just applied; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl get deployments,certificates -o yaml | espalier health
  espalier health widget.yaml --config espalier.yaml

The exit status is 0 whatever the verdicts.")]
pub struct Args {
    /// Objects as YAML or JSON; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Use the healthRules of the Syncs in this file or folder
    #[arg(long, env = "ESPALIER_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
    /// Use only the rules of the Sync with this name
    #[arg(long, requires = "config", value_parser = config::validate_name)]
    name: Option<String>,
}

pub fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    let health_checker = match &args.config {
        Some(path) => HealthChecker::new(&rules(path, args.name.as_deref())?)?,
        None => HealthChecker::default(),
    };
    let (name, bytes) = input::read(&args.file)?;
    let read = read_objects(&name, &bytes)?;
    read.warnings.iter().for_each(logging::warn);
    if read.manifests.is_empty() {
        logging::warn(format!("there is no object in {name}"));
    }
    let objects = read.manifests.iter().map(|manifest| manifest.value());
    let (labels, verdicts): (Vec<_>, Vec<_>) =
        objects.map(|it| (label(&it), health_checker.verdict(&it, None))).unzip();
    if context.output == Format::Json {
        print_json(&verdicts)?;
    } else {
        let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0).min(60);
        for (label, verdict) in labels.iter().zip(&verdicts) {
            print(&format!("{:11}  {label:width$}  {}\n", verdict.health, safe(&verdict.reason)))?;
        }
    }
    Ok(Exit::Succeeded)
}

fn label(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    safe(ObjectId::new("", text("/kind"), text("/metadata/namespace"), text("/metadata/name")))
}

fn rules(path: &Path, name: Option<&str>) -> Result<Vec<HealthRule>, Vec<SyncError>> {
    let mut syncs = config::load(path, &|_| Ok("default".into()))?;
    syncs.retain(|sync| name.is_none_or(|name| sync.name == name));
    if syncs.is_empty() {
        let called = name.map(|name| format!(" called {name}")).unwrap_or_default();
        return Err(usage(format!("there is no Sync{called} in {}", path.display())).into());
    }
    let mut rules: Vec<HealthRule> = Vec::new();
    for rule in syncs.into_iter().flat_map(|sync| sync.spec.health_rules) {
        match rules.iter().find(|other| (&other.group, &other.kind) == (&rule.group, &rule.kind)) {
            None => rules.push(rule),
            Some(other) if *other == rule => {}
            Some(_) => return Err(usage(format!("the Syncs differ on {}; choose one with --name", rule.kind)).into()),
        }
    }
    Ok(rules)
}
