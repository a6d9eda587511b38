//! `install`: prints the manifests in `config/`, which run the agent in a cluster, with the flags filled in.

mod crds;

use super::terminal::{print, print_json};
use super::{Context, Exit, Failure, Format};
use crate::api::managed_resource;
use crate::model::yaml;
use crate::model::yaml::to_yaml;
use crate::model::{Code, SyncError};
use serde_json::{Value, json};

const NAMESPACE: &str = include_str!("../../../config/namespace.yaml");
const RBAC: &str = include_str!("../../../config/rbac.yaml");
const NETWORK_POLICY: &str = include_str!("../../../config/network-policy.yaml");
const AGENT: &str = include_str!("../../../config/agent/deployment.yaml");
const NAMESPACED_RBAC: &str = include_str!("../../../config/namespaced/rbac.yaml");
const FROM_CONFIG: &str = include_str!("../../../config/namespaced/from-config.yaml");

pub const DEFAULT_NAMESPACE: &str = "espalier";
/// A release names the image that it has published.
pub const DEFAULT_IMAGE: &str = match option_env!("ESPALIER_DEFAULT_IMAGE") {
    Some(image) => image,
    None => concat!("espalier:", env!("CARGO_PKG_VERSION")),
};

/// Print the manifests that run the agent in a cluster; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier install --image registry.example/espalier:0.1.0 | kubectl apply --server-side -f -
  espalier install --namespaced -n shop --image registry.example/espalier:0.1.0
  espalier install --crds-only")]
pub struct Args {
    /// Only the definitions of Sync, SyncSet and ManagedResource
    #[arg(long, conflicts_with_all = ["image", "namespaced", "managed_resources"])]
    crds_only: bool,
    /// The agent's image
    #[arg(long, env = "ESPALIER_IMAGE", default_value = DEFAULT_IMAGE)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: String,
    /// An agent for one existing namespace, which reads its Syncs from the ConfigMap `espalier` and needs no CRD
    #[arg(long)]
    namespaced: bool,
    /// Also serve Gardener's ManagedResources in these namespaces, or * for all
    #[arg(long, value_name = "NS,...", value_delimiter = ',', conflicts_with = "namespaced")]
    #[arg(value_parser = super::in_cluster::namespace_or_all)]
    managed_resources: Vec<String>,
}

pub fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    print_all(&manifests(args, context.given_namespace.as_deref())?, context.output)?;
    Ok(Exit::Succeeded)
}

pub fn print_all(objects: &[Value], format: Format) -> Result<(), SyncError> {
    match format {
        Format::Json => print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        _ => print(&objects.iter().map(to_yaml).collect::<Vec<_>>().join("---\n")),
    }
}

/// The manifests of an agent that serves no ManagedResources. Their definition is left out, as it may be Gardener's.
pub fn for_syncs(namespace: &str, image: Option<&str>, namespaced: bool) -> Result<Vec<Value>, SyncError> {
    let image = image.unwrap_or(DEFAULT_IMAGE).into();
    let args = Args { crds_only: false, image, namespaced, managed_resources: Vec::new() };
    let mut objects = manifests(&args, Some(namespace))?;
    objects.retain(|object| object["spec"]["group"] != managed_resource::GROUP);
    Ok(objects)
}

fn manifests(args: &Args, namespace: Option<&str>) -> Result<Vec<Value>, SyncError> {
    if args.crds_only {
        return Ok(crds::all().into());
    }
    let (mut objects, namespace) = match args.namespaced {
        true => (read(&[NAMESPACED_RBAC, AGENT])?, namespace),
        false => {
            let all = [read(&[NAMESPACE])?, crds::all().into(), read(&[RBAC, NETWORK_POLICY, AGENT])?];
            (all.concat(), namespace.or(Some(DEFAULT_NAMESPACE)))
        }
    };
    for object in &mut objects {
        if let Some(namespace) = namespace {
            move_to(namespace, object);
        }
        if object["kind"] == "Deployment" {
            configure(object, args)?;
        }
    }
    Ok(objects)
}

fn read(files: &[&str]) -> Result<Vec<Value>, SyncError> {
    let documents = files.iter().map(|text| yaml::documents("config", text.as_bytes()));
    Ok(documents.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().map(|(_, object)| object).collect())
}

fn move_to(namespace: &str, object: &mut Value) {
    for subject in object.get_mut("subjects").and_then(Value::as_array_mut).into_iter().flatten() {
        subject["namespace"] = namespace.into();
    }
    match object["kind"].as_str() {
        Some("Namespace") => object["metadata"]["name"] = namespace.into(),
        // A second agent's bindings must not replace the first one's.
        Some("ClusterRoleBinding") if namespace != DEFAULT_NAMESPACE => {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            object["metadata"]["name"] = format!("{name}-{namespace}").into();
        }
        Some("CustomResourceDefinition" | "ClusterRole" | "ClusterRoleBinding") => {}
        _ => object["metadata"]["namespace"] = namespace.into(),
    }
}

fn configure(deployment: &mut Value, args: &Args) -> Result<(), SyncError> {
    const CONTAINER: &str = "/spec/template/spec/containers/0";
    let mut patch = vec![json!({"path": format!("{CONTAINER}/image"), "value": args.image})];
    if args.namespaced {
        patch.extend(read(&[FROM_CONFIG])?.iter().filter_map(Value::as_array).flatten().cloned());
    }
    if !args.managed_resources.is_empty() {
        let flag = format!("--managed-resources={}", args.managed_resources.join(","));
        patch.push(json!({"path": format!("{CONTAINER}/args/-"), "value": flag}));
    }
    // As much of JSON Patch as `config/` uses: replacing a value, and appending to a list.
    for step in patch {
        let path = step["path"].as_str().unwrap_or_default();
        let value = step["value"].clone();
        match deployment.pointer_mut(path.trim_end_matches("/-")) {
            Some(Value::Array(list)) if path.ends_with("/-") => list.push(value),
            Some(field) => *field = value,
            None => return Err(SyncError::new(Code::Other, format!("the built-in Deployment has no {path}"))),
        }
    }
    Ok(())
}
