//! Sets in, Applications out. Go templates are run by the real Helm.

mod fields;
mod generators;
mod properties;
mod templates;

use super::*;
use crate::model::tree::{Node, Tree};
use crate::model::{Code, Digest, paths, yaml};
use serde_json::json;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Files by path. One whose content is `-> target` is a link.
#[derive(Default)]
struct Files(BTreeMap<String, String>);

impl Tree for Files {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        Ok(match self.0.get(path) {
            Some(content) => Some(content.strip_prefix("-> ").map_or(Node::File, |target| Node::Link(target.into()))),
            None => self.0.keys().any(|file| paths::within(path, file).is_some()).then_some(Node::Folder),
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        let names = self.0.keys().filter_map(|file| paths::within(folder, file)?.split('/').next());
        let nodes = names.map(|name| (name.to_owned(), self.node(&paths::join(folder, name)).unwrap().unwrap()));
        Ok(nodes.collect::<BTreeMap<_, _>>().into_iter().collect())
    }

    fn read(&self, path: &str, _: u64) -> Result<Vec<u8>, SyncError> {
        Ok(self.0[path].clone().into())
    }

    fn content_id(&self, _: &str) -> Option<Digest> {
        None
    }
}

#[derive(Default)]
struct World {
    files: Arc<Files>,
    secrets: Vec<Found>,
    helm_runs: Cell<usize>,
}

impl Surroundings for World {
    fn repository(&self, url: &str, revision: &str) -> Result<Arc<dyn Tree>, SyncError> {
        match (url, revision) {
            ("repo", "" | "main") => Ok(self.files.clone()),
            _ => Err(SyncError::new(Code::Source, format!("cannot fetch {revision} of {url}"))),
        }
    }

    fn go_templates(&self, templates: &[(&str, &Value)], options: &[String]) -> Result<Vec<String>, SyncError> {
        self.helm_runs.set(self.helm_runs.get() + 1);
        crate::render::go_templates_with(&espalier_lab::tools::path("helm"), templates, options)
    }
}

impl World {
    fn of(files: &[(&str, &str)]) -> Self {
        let files = files.iter().map(|(path, content)| ((*path).into(), (*content).into())).collect();
        Self { files: Arc::new(Files(files)), ..Self::default() }
    }

    fn with_cluster(mut self, namespace: &str, env: &str, keys: &str) -> Self {
        let mut secret = parse(&format!("{{apiVersion: v1, kind: Secret, {keys}}}"));
        let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "env": env});
        secret["metadata"] = json!({"name": env, "labels": labels, "annotations": {"region": "eu"}});
        self.secrets.push(Found::new(secret, None, Some(namespace)));
        self
    }

    fn generate(&self, spec: Value) -> Result<Generated, SyncError> {
        let metadata = json!({"name": "set", "namespace": "argocd"});
        let set =
            json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": metadata, "spec": spec});
        generate(&Found::new(set, None, None), &self.secrets, self)
    }

    /// The rows of one item of `generators`.
    fn rows(&self, is_go: bool, entry: &str) -> Result<Value, String> {
        let spec = json!({"goTemplate": is_go, "generators": [parse(entry)], "template": {}});
        let set = Found::new(json!({"spec": spec}), None, Some("argocd"));
        let context = Context::new(&set, &self.secrets, self);
        let entry = &spec["generators"][0];
        shape::check_set(&spec).map_err(|error| error.message)?;
        let rows = super::generators::rows(&context, entry, shape::kinds_in(entry).next().unwrap(), "it");
        rows.map(Value::from).map_err(|error| error.message)
    }

    /// One parameter of each row.
    #[track_caller]
    fn column(&self, is_go: bool, entry: &str, pointer: &str) -> String {
        let rows = self.rows(is_go, entry).unwrap();
        items(&rows).iter().map(|row| row.pointer(pointer).map_or("-", context::text)).collect::<Vec<_>>().join(" ")
    }
}

fn parse(text: &str) -> Value {
    yaml::values(format!("---\n{text}").as_bytes()).unwrap().remove(0).1
}

/// A set of the Applications a and b, with `more` laid over it.
fn spec(more: &str) -> Value {
    let mut spec = parse(
        "{generators: [{list: {elements: [{name: a}, {name: b}]}}],
          template: {metadata: {name: '{{name}}'}, spec: {project: default}}}",
    );
    parameters::overlay(&mut spec, &parse(&format!("{{{more}}}")));
    spec
}

#[track_caller]
fn applications(more: &str) -> Vec<Value> {
    World::default().generate(spec(more)).unwrap().applications
}

#[track_caller]
fn assert_refused(more: &str, words: &str) {
    let message = World::default().generate(spec(more)).err().expect(more).message;
    assert!(message.starts_with("spec.") && message.contains(words), "{message:?} lacks {words:?}");
}
