//! Tests that need no other program. Those that run kustomize, Helm or sops are in `tests/cluster`.

mod choices;
mod folders;
mod inputs;
mod layouts;
mod properties;
mod reading;
mod references;
mod sets;
mod variables;

use super::*;
use crate::model::tree::Node;
use crate::model::yaml;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

/// Files by path. One whose content is `-> target` is a link.
#[derive(Default)]
struct Files {
    files: BTreeMap<String, String>,
    reads: Mutex<Vec<String>>,
}

impl Files {
    fn of(files: &[(&str, &str)]) -> Self {
        Self {
            files: files.iter().map(|(path, content)| ((*path).into(), (*content).into())).collect(),
            ..Self::default()
        }
    }

    fn render(&self, path: &str, options: &Options, cache: &Cache) -> Result<Rendered, String> {
        render(self, path, options, cache, Instant::now() + Duration::from_secs(60)).map_err(|error| match error {
            RenderError::Problems(problems) => problems.iter().map(SyncError::to_string).collect::<Vec<_>>().join("\n"),
            RenderError::NeedsCharts => "needs charts".into(),
        })
    }

    fn names(&self, path: &str) -> Vec<String> {
        names(&self.render(path, &Options::default(), &Cache::default()).unwrap())
    }

    fn refusal(&self, path: &str) -> String {
        self.render(path, &Options::default(), &Cache::default()).unwrap_err()
    }
}

impl Tree for Files {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        Ok(match self.files.get(path) {
            Some(content) => Some(content.strip_prefix("-> ").map_or(Node::File, |target| Node::Link(target.into()))),
            None => self.files.keys().any(|file| paths::within(path, file).is_some()).then_some(Node::Folder),
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        let names = self.files.keys().filter_map(|file| paths::within(folder, file)?.split('/').next());
        let nodes = names.map(|name| (name.to_owned(), self.node(&paths::join(folder, name)).unwrap().unwrap()));
        Ok(nodes.collect::<BTreeMap<_, _>>().into_iter().collect())
    }

    fn read(&self, path: &str, _: u64) -> Result<Vec<u8>, SyncError> {
        self.reads.lock().unwrap().push(path.into());
        self.files.get(path).map(|content| content.clone().into()).ok_or_else(|| failure(format!("no file {path}")))
    }

    fn content_id(&self, path: &str) -> Option<Digest> {
        self.files.get(path).map(|content| Digest::of([content]))
    }
}

fn object(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

fn laid_out(source: Value) -> Options {
    let spec = serde_json::from_value(source).unwrap();
    Options {
        layout: Layout::of(&spec),
        source: SourceOptions { spec, home_namespace: "team".into(), ..SourceOptions::default() },
        release_name: "shop".into(),
        ..Options::default()
    }
}

fn names(rendered: &Rendered) -> Vec<String> {
    rendered.manifests.iter().map(|manifest| manifest.value()["metadata"]["name"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
