//! Follows every reference of a kustomization, and gathers the files that they lead to.
//!
//! kustomize never sees a reference as it was written. Each kustomization is rewritten with references that point
//! straight to files in the copy, so kustomize cannot resolve a reference differently from how it was checked.

use super::address::Address;
use super::fields::{self, Role};
use super::reference::{Place, Reference, SOURCE, relative};
use crate::model::yaml;
use crate::model::yaml::to_yaml;
use crate::model::{SyncError, limits};
use crate::render::copy::Copy;
use crate::render::layout::{KUSTOMIZATION_FILES, is_manifest};
use crate::render::paths::{self, Real};
use crate::render::walk::Unit;
use crate::render::{RenderContext, ciphertext, failure, lines_of, objects, remote, secrets};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap, HashSet};
use url::Url;

pub const ORIGINS: &str = "originAnnotations";

#[derive(Default)]
pub struct Inputs {
    pub copy: Copy,
    /// The kustomization's file in the source.
    pub file: String,
    /// The kustomization's folder in the copy.
    pub root: String,
    /// The role of each file in the copy, by path. Kustomizations are not listed.
    pub roles: BTreeMap<String, Role>,
    /// The files and bases that the kustomization uses, which an enclosing plain folder must not render again.
    pub includes: HashSet<Unit>,
    /// The `literals` of generators, which kustomize quotes when it fails.
    pub literals: Vec<String>,
    pub is_component: bool,
    pub wants_origins: bool,
    pub has_remote: bool,
    /// Whether a file lies outside the folder of the kustomization that names it.
    pub reaches_aside: bool,
}

/// If `fetches` is false, remote references are only checked, and the result can be digested but not built.
pub fn gather(ctx: &RenderContext, folder: &str, fetches: bool) -> Result<Inputs, SyncError> {
    let mut gatherer = Gatherer { ctx, fetches, inputs: Inputs::default(), open: Vec::new(), bases: HashMap::new() };
    let root = Place { base: None, path: folder.into() };
    gatherer.inputs.root = root.in_copy();
    gatherer.kustomization(&root)?;
    Ok(gatherer.inputs)
}

struct Gatherer<'a> {
    ctx: &'a RenderContext<'a>,
    fetches: bool,
    inputs: Inputs,
    /// The folders that are being followed, outermost first.
    open: Vec<String>,
    bases: HashMap<(Url, Option<String>), Place>,
}

/// A file that holds references, and the folder that they start from.
#[derive(Clone, Copy)]
struct Referrer<'a> {
    file: &'a str,
    folder: &'a Place,
}

impl Gatherer<'_> {
    fn kustomization(&mut self, folder: &Place) -> Result<(), SyncError> {
        let place = format!("{}/{}", folder.in_copy(), KUSTOMIZATION_FILES[0]);
        if self.inputs.copy.files.contains_key(&place) && !self.inputs.roles.contains_key(&place) {
            return Ok(());
        }
        let (file, mut kustomization) = self.enter(folder)?;
        self.rewrite(&mut kustomization, fields::OF_KUSTOMIZATION, Referrer { file: &file, folder })?;
        self.open.pop();
        if self.open.is_empty() {
            self.inputs.is_component = kustomization["kind"] == "Component";
            self.inputs.wants_origins = !ask_for_origins(&mut kustomization);
            self.inputs.file = file.clone();
        }
        self.inputs.roles.remove(&place);
        self.inputs.copy.put(place, file, to_yaml(&kustomization).into())
    }

    /// Reads the kustomization of `folder` and pushes the folder on `open`. The caller must pop it.
    fn enter(&mut self, folder: &Place) -> Result<(String, Value), SyncError> {
        let name = folder.shown();
        self.ctx.check_deadline(&name)?;
        if self.open.contains(&name) {
            return Err(failure(format!(
                "the kustomization in {name} includes itself: {} > {name}",
                self.open.join(" > ")
            )));
        }
        if self.open.len() >= limits::FOLDER_DEPTH {
            return Err(limits::exceeded(name, format!("{} nested bases", limits::FOLDER_DEPTH)));
        }
        let tree = folder.tree(self.ctx.tree);
        let found = KUSTOMIZATION_FILES
            .iter()
            .filter_map(|it| paths::resolve(tree, &paths::join(&folder.path, it)).transpose());
        let file = match &found.collect::<Result<Vec<Real>, _>>()?[..] {
            [only] => folder.beside(&only.path),
            [] => {
                let parent = self.open.last().map_or(String::new(), |parent| format!(", which {parent} includes,"));
                return Err(failure(format!("the folder {name}{parent} has no kustomization.yaml")));
            }
            _ => return Err(failure(format!("{name} has more than one kustomization file; keep one"))),
        };
        let shown = file.shown();
        let kustomization = match &mut documents(&shown, &paths::read(tree, &file.path)?)?[..] {
            [] => json!({}),
            [only] if only.is_object() => only.take(),
            _ => return Err(failure(format!("{shown} must hold one kustomization and nothing else"))),
        };
        if let Some(field) = kustomization.as_object().and_then(|map| map.keys().find(|name| !fields::is_known(name))) {
            return Err(failure(match fields::fold(field).starts_with("helmchart") {
                true => format!(
                    "{shown} uses {field}, which needs kustomize's Helm plugin; give the chart a Sync with helm.chart"
                ),
                false => format!("{shown} has the unknown field {:?}", field.chars().take(40).collect::<String>()),
            }));
        }
        if !self.open.is_empty() && folder.base.is_none() {
            self.inputs.includes.insert(Unit::Kustomization(folder.path.clone()));
        }
        self.open.push(name);
        Ok((shown, kustomization))
    }

    fn rewrite(&mut self, document: &mut Value, table: &[(&[&str], Role)], from: Referrer) -> Result<(), SyncError> {
        for keys in [&["secretgenerator", "literals"][..], &["literals"]] {
            for literal in texts(document, keys).iter().filter_map(|literal| literal.as_str()) {
                secrets::add(&mut self.inputs.literals, literal);
                secrets::add(&mut self.inputs.literals, literal.split_once('=').map_or(literal, |(_, value)| value));
            }
        }
        for (keys, role) in table {
            for field in texts(document, keys) {
                let text = field
                    .as_str()
                    .ok_or_else(|| failure(format!("{}: a path must be a string; put it in quotes", from.file)))?;
                if !text.is_empty() {
                    *field = self.follow(text, *role, from)?.into();
                }
            }
        }
        Ok(())
    }

    /// Gathers what `text` refers to, and returns what to write in its place.
    fn follow(&mut self, text: &str, role: Role, from: Referrer) -> Result<String, SyncError> {
        let (key, text) = match text.split_once('=') {
            Some(keyed) if role == Role::Keyed => keyed,
            _ => (paths::split(text.trim_end_matches('/')).1, text),
        };
        let place = match Reference::of(text, role, from.file)? {
            reference if role == Role::Plugin => {
                let mut configurations = String::new();
                self.plugins(reference, from, from.folder, &mut configurations)?;
                self.add_made(from, from.file.into(), configurations.into(), Role::Plugin)?
            }
            Reference::Inline(text) => self.add_made(from, from.file.into(), text.into(), Role::Patch)?,
            Reference::Local(text) => match self.locate(text, from)? {
                (file, false) => self.add_file(&file, role, from)?,
                (folder, true) if role == Role::Resource => self.kustomization(&folder).map(|()| folder.in_copy())?,
                (folder, true) => {
                    return Err(failure(format!(
                        "{} needs a file where it names the folder {}",
                        from.file,
                        folder.shown()
                    )));
                }
            },
            Reference::Remote(url) => match self.fetch(&url, role, from)? {
                Fetched::Nothing => return Ok(format!("{key}={url}")),
                Fetched::File(content) => self.add_made(from, remote::shown(&url), content, role)?,
                Fetched::Folder(folder) => self.kustomization(&folder).map(|()| folder.in_copy())?,
            },
        };
        let path = relative(&from.folder.in_copy(), &place);
        // kustomize parses text with a line break or `: ` as YAML before it tries it as a path.
        if path.contains(char::is_control) || path.contains(": ") {
            return Err(failure(format!(
                "{} refers to {path:?}, whose name kustomize could misread; rename it",
                from.file
            )));
        }
        Ok(if role == Role::Keyed { format!("{key}={path}") } else { path })
    }

    /// Resolves the path `text`. The flag is true for a folder.
    fn locate(&self, text: &str, from: Referrer) -> Result<(Place, bool), SyncError> {
        let refuse = |why: &str| failure(format!("{} refers to {text}, which {why}", from.file));
        let path = paths::follow(&from.folder.path, text).ok_or_else(|| refuse("is outside the repository"))?;
        let real = paths::resolve(from.folder.tree(self.ctx.tree), &path)?.ok_or_else(|| refuse("does not exist"))?;
        Ok((from.folder.beside(&real.path), real.is_folder))
    }

    fn add_file(&mut self, file: &Place, role: Role, from: Referrer) -> Result<String, SyncError> {
        let place = file.in_copy();
        self.inputs.reaches_aside |= paths::within(&from.folder.in_copy(), &place).is_none();
        if file.base.is_none() && !matches!(role, Role::Keyed | Role::Data) {
            self.inputs.includes.insert(Unit::File(file.path.clone()));
        }
        if KUSTOMIZATION_FILES.contains(&paths::split(&file.path).1) {
            // That path is reserved for the rewritten file: kustomize must never find an unchecked kustomization.
            let content = paths::read(file.tree(self.ctx.tree), &file.path)?;
            return self.add_made(from, file.shown(), content, role);
        }
        match &file.base {
            _ if self.inputs.roles.contains_key(&place) => {}
            None => self.inputs.copy.refer(place.clone(), file.path.clone()),
            Some(_) => {
                self.inputs.copy.put(place.clone(), file.shown(), paths::read(file.tree(self.ctx.tree), &file.path)?)?
            }
        }
        let known = self.inputs.roles.entry(place.clone()).or_insert(role);
        if role == Role::Resource {
            *known = role;
        }
        Ok(place)
    }

    /// Adds a file that is not in the source, beside the kustomization that uses it.
    fn add_made(&mut self, from: Referrer, origin: String, content: Vec<u8>, role: Role) -> Result<String, SyncError> {
        let digest = crate::model::Digest::of([origin.as_bytes(), &content]);
        let place = format!("{}/.input-{}", from.folder.in_copy(), digest.short(16));
        self.inputs.roles.insert(place.clone(), role);
        self.inputs.copy.put(place.clone(), origin, content)?;
        Ok(place)
    }

    /// Appends the plugin configurations at `reference` to `out`. Paths in them are relative to `user`.
    fn plugins(
        &mut self,
        reference: Reference,
        from: Referrer,
        user: &Place,
        out: &mut String,
    ) -> Result<(), SyncError> {
        let (file, content) = match reference {
            Reference::Inline(text) => (from.file.to_owned(), text.into()),
            Reference::Local(text) => match self.locate(text, from)? {
                (folder, true) => return self.plugin_folder(&folder, user, out),
                (file, false) => {
                    self.inputs.includes.extend(file.base.is_none().then(|| Unit::File(file.path.clone())));
                    (file.shown(), paths::read(file.tree(self.ctx.tree), &file.path)?)
                }
            },
            Reference::Remote(url) => match self.fetch(&url, Role::Resource, from)? {
                Fetched::Nothing => {
                    out.push_str(url.as_str());
                    return Ok(());
                }
                Fetched::File(content) => (remote::shown(&url), content),
                Fetched::Folder(folder) => return self.plugin_folder(&folder, user, out),
            },
        };
        for mut plugin in documents(&file, &content)? {
            let kind = plugin["kind"].as_str().unwrap_or_default();
            if plugin["apiVersion"] != "builtin"
                || kind.starts_with("Helm")
                || kind.ends_with("List")
                || plugin.get("items").is_some()
            {
                return Err(failure(format!(
                    "{file} configures a kustomize plugin that would run a program; only built-in ones are allowed"
                )));
            }
            self.rewrite(&mut plugin, fields::OF_PLUGIN, Referrer { file: &file, folder: user })?;
            out.extend(["---\n", &to_yaml(&plugin)]);
            if out.len() as u64 > limits::FILE_BYTES {
                return Err(limits::exceeded(
                    format!("the configuration in {file}"),
                    limits::mebibytes(limits::FILE_BYTES),
                ));
            }
        }
        Ok(())
    }

    /// A plugin folder may only list resources, because a patch could change a plugin's paths after they were checked.
    fn plugin_folder(&mut self, folder: &Place, user: &Place, out: &mut String) -> Result<(), SyncError> {
        let (file, mut kustomization) = self.enter(folder)?;
        let only_lists =
            |name: &String| ["apiversion", "kind", "metadata", "resources"].contains(&fields::fold(name).as_str());
        if !kustomization.as_object().is_some_and(|map| map.keys().all(only_lists)) {
            return Err(failure(format!(
                "{file} is used as a transformer or generator, so it may only list resources"
            )));
        }
        for entry in texts(&mut kustomization, &["resources"]) {
            let reference = Reference::of(entry.as_str().unwrap_or_default(), Role::Resource, &file)?;
            self.plugins(reference, Referrer { file: &file, folder }, user, out)?;
        }
        self.open.pop();
        Ok(())
    }

    fn fetch(&mut self, url: &Url, role: Role, from: Referrer) -> Result<Fetched, SyncError> {
        remote::permit(self.ctx.options, from.file, url)?;
        self.inputs.has_remote = true;
        if !self.fetches {
            return Ok(Fetched::Nothing);
        }
        let address = Address::of(url);
        if role != Role::Resource || is_manifest(url.path()) {
            return remote::download(self.ctx, from.file, url).map(Fetched::File);
        }
        // As in kustomize, a URL that could be a file or a repository is a file if it returns objects.
        if !address.is_marked
            && let Ok(content) = remote::download(self.ctx, from.file, url)
            && objects::read(&content, &lines_of("")).is_ok_and(|part| !part.manifests.is_empty())
        {
            return Ok(Fetched::File(content));
        }
        let key = (address.repository.clone(), address.reference.clone());
        let root = match self.bases.get(&key) {
            Some(root) => root.clone(),
            None => {
                let reference = address.reference.as_deref();
                let tree = remote::repository(self.ctx, from.file, &address.repository, reference)?;
                let name = format!("{}@{}", remote::shown(&address.repository), reference.unwrap_or("HEAD"));
                let root = Place::remote(tree, format!("remote-{SOURCE}-{}", self.bases.len()), name);
                self.bases.entry(key).or_insert(root).clone()
            }
        };
        match self.locate(&format!("./{}", address.folder), Referrer { file: from.file, folder: &root })? {
            (folder, true) => Ok(Fetched::Folder(folder)),
            (file, false) => paths::read(file.tree(self.ctx.tree), &file.path).map(Fetched::File),
        }
    }
}

enum Fetched {
    Nothing,
    File(Vec<u8>),
    Folder(Place),
}

fn texts<'a>(document: &'a mut Value, keys: &[&str]) -> Vec<&'a mut Value> {
    let mut found = Vec::new();
    fields::find(document, keys, &mut found);
    found
}

fn documents(file: &str, content: &[u8]) -> Result<Vec<Value>, SyncError> {
    let mut all = Vec::new();
    yaml::each_document(content, |document| {
        // kustomize would take the last `resources` alone, and what the first one lists would be pruned.
        if let Some(line) = document.repeated_at_top {
            return Err(yaml::Fault::new(line, "a top-level key is repeated; merge the two"));
        }
        if ciphertext::is_in_object(&document.json, "") {
            return Err(yaml::Fault::new(
                document.line,
                "this file cannot be encrypted; encrypt the files that it names",
            ));
        }
        all.push(document.value());
        Ok(())
    })
    .map_err(|fault| fault.in_file(file))?;
    Ok(all)
}

/// Turns on kustomize's origin annotations. Returns false if the kustomization already asks for them.
fn ask_for_origins(kustomization: &mut Value) -> bool {
    let Some(map) = kustomization.as_object_mut() else { return true };
    // An empty kustomization is left unchanged, so that kustomize still rejects it.
    let is_empty = map.iter().all(|(name, value)| {
        value.is_null() || value == "" || ["apiversion", "kind"].contains(&fields::fold(name).as_str())
    });
    let name = map.keys().find(|name| fields::fold(name) == "buildmetadata").cloned().unwrap_or("buildMetadata".into());
    match map.get_mut(&name) {
        _ if is_empty => {}
        Some(Value::Array(asked)) if asked.contains(&ORIGINS.into()) => return false,
        Some(Value::Array(asked)) => asked.push(ORIGINS.into()),
        Some(Value::Null) | None => _ = map.insert(name, json!([ORIGINS])),
        Some(_) => {}
    }
    true
}
