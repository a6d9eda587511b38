//! Runs ApplicationSets: gives their generators the repositories, and their templates an engine.

use super::child::{Child, Setting};
use super::follows::Follows;
use super::node::Declaration;
use super::reading::Use;
use crate::cluster::locked;
use crate::compat::Found;
use crate::compat::sets::{self, Surroundings};
use crate::engine::first_of;
use crate::model::document::{ARGO, Document};
use crate::model::tree::Tree;
use crate::model::{Digest, ObjectId, SyncError};
use crate::resolve::source::SyncSource;
use crate::resolve::{ScopedSync, SyncResolver};
use crate::source::Tenant;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::runtime::Handle;

/// Each Application, with its step.
pub type Applications = Arc<Vec<(Document, u32)>>;

/// The sets of one expansion. Its calls block.
pub struct Generator {
    pub resolver: SyncResolver,
    pub tenant: Option<Tenant>,
    pub runtime: Handle,
    pub since: Instant,
    pub done: Mutex<HashMap<Digest, Result<Applications, SyncError>>>,
    /// What the templates gave in the expansion before, and in this one.
    pub templates: [Mutex<HashMap<Digest, Vec<String>>>; 2],
    pub reads_elsewhere: AtomicBool,
}

struct Run<'a> {
    generator: &'a Generator,
    set: Child<'a>,
    setting: Setting<'a>,
    /// The root's, unless its source is a folder as it is now.
    revision: Option<&'a str>,
    deadline: Instant,
}

impl Generator {
    pub fn generate(&self, set: Child, setting: Setting, revision: Option<&str>) -> Result<Applications, SyncError> {
        let secrets = set.visible.iter().filter(|it| it.id.is_secret()).map(|it| it.body.to_string());
        let key = Digest::of(
            secrets.chain([set.document.body.to_string(), format!("{:?}", (revision, &setting.root.names))]),
        );
        if let Some(done) = locked(&self.done).get(&key) {
            return done.clone();
        }
        let deadline = Instant::now() + setting.root.given.spec.timeout();
        let generated = Run { generator: self, set, setting, revision, deadline }.applications();
        locked(&self.done).insert(key, generated.clone());
        generated
    }
}

impl Run<'_> {
    fn applications(&self) -> Result<Applications, SyncError> {
        let set = self.set.document;
        let found = Found::new(set.body.clone(), Some(set.position.clone()), None);
        let generated = sets::generate(&found, self.set.visible, self);
        let generated = generated.map_err(|problem| SyncError { code: problem.code, ..self.set.refusal(problem) })?;
        let application = |body: Value| {
            let step = body["metadata"]["annotations"][sets::STEP].as_str().and_then(|step| step.parse().ok());
            let name = body["metadata"]["name"].as_str().unwrap_or_default();
            let id = ObjectId::new(ARGO, "Application", &set.id.namespace, name);
            let is_kept = set.is_kept || generated.keeps_applications;
            let document = Document {
                id,
                position: set.position.clone(),
                body,
                order: set.order,
                is_ignored: false,
                is_kept,
                outlives_parent: set.outlives_parent,
            };
            (document, step.unwrap_or(0))
        };
        Ok(Arc::new(generated.applications.iter().cloned().map(application).collect()))
    }
}

impl Surroundings for Run<'_> {
    /// Reads it as an Application of the set would, with the same logins and under the same rules.
    fn repository(&self, url: &str, revision: &str) -> Result<Arc<dyn Tree>, SyncError> {
        let Generator { resolver, tenant, runtime, since, reads_elsewhere, .. } = self.generator;
        let set = self.set.document;
        let id = ObjectId { kind: "Application".into(), ..set.id.clone() };
        let body = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": id.kind, "metadata": {"name": id.name, "namespace": id.namespace},
            "spec": {"source": {"repoURL": url, "targetRevision": revision, "path": "."}, "destination": {"name": "in-cluster", "namespace": id.namespace}},
        });
        // The set's own project is a template, and is checked for each Application.
        let secrets = self.set.visible.iter().filter(|it| it.id.is_secret());
        let secrets: Vec<_> = secrets.map(|it| Found::new(it.body.clone(), None, None)).collect();
        let document = Document {
            id,
            body,
            position: set.position.clone(),
            order: 0,
            is_ignored: false,
            is_kept: false,
            outlives_parent: false,
        };
        let node = Child { document: &document, visible: &secrets, ..self.set }.node(
            self.setting,
            Declaration::default(),
            false,
        );
        if node.has_failed() {
            return Err(first_of(node.problems()));
        }
        reads_elsewhere.fetch_or(node.follows != Follows::Root, Ordering::Relaxed);
        let scoped = ScopedSync { sync: node.sync, tenant: tenant.clone(), cache: Arc::default() };
        let source = SyncSource::offline(resolver, &scoped, self.setting.usage == Use::Placeholders);
        let checkout = match self.revision.filter(|_| node.follows == Follows::Root) {
            Some(revision) => runtime.block_on(source.checkout(revision, self.deadline)),
            None => runtime.block_on(source.newest_checkout(*since, self.deadline)),
        };
        Ok(checkout?.tree)
    }

    fn go_templates(&self, templates: &[(&str, &Value)], options: &[String]) -> Result<Vec<String>, SyncError> {
        let key = Digest::of([json!([templates, options]).to_string()]);
        let [earlier, now] = &self.generator.templates;
        let known = locked(earlier).get(&key).cloned().or_else(|| locked(now).get(&key).cloned());
        let rendered = known.map_or_else(|| crate::render::go_templates(templates, options, self.deadline), Ok)?;
        locked(now).insert(key, rendered.clone());
        Ok(rendered)
    }
}
