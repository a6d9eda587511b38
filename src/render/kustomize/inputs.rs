//! Follows every reference of a kustomization, and gathers the files that they lead to.
//!
//! kustomize never sees a reference as it was written. Each kustomization is rewritten with references that point
//! straight to files in the copy, so kustomize cannot resolve a reference differently from how it was checked.

use super::bases::{Bases, Fetched};
use super::fields::{self, Role};
use super::helm_charts::{self, Entry};
use super::overlay;
use super::reference::{Place, Reference, relative};
use crate::model::yaml;
use crate::model::yaml::to_yaml;
use crate::model::{SyncError, limits};
use crate::render::copy::Copy;
use crate::render::layout::KUSTOMIZATION_FILES;
use crate::render::paths::{self, Real};
use crate::render::walk::Unit;
use crate::render::{RenderContext, ciphertext, failure, helm, remote, secrets};
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, HashSet};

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
    /// The files of a plain folder, by their paths in the source.
    pub loose: HashSet<String>,
    /// The charts of every `helmCharts`, each with the path in the copy where kustomize expects its output.
    pub inflated: Vec<(String, helm::Chart)>,
    /// The same paths for the charts of a `Listing`.
    pub listed: Vec<String>,
    /// How often `Place::again` was used.
    pub turns: usize,
    pub is_component: bool,
    pub wants_origins: bool,
    pub has_remote: bool,
    /// Whether a file lies outside the folder of the kustomization that names it.
    pub reaches_aside: bool,
}

/// What to build.
pub struct Root {
    pub folder: String,
    /// Set if `folder` is given a kustomization, as Flux gives one to a plain folder.
    pub listing: Option<Listing>,
}

/// What a plain folder holds, by real paths.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<String>,
    pub folders: Vec<String>,
    pub charts: usize,
}

/// If `fetches` is false, remote references are only checked, and the result can be digested but not built.
pub fn gather(ctx: &RenderContext, root: &Root, fetches: bool) -> Result<Inputs, SyncError> {
    let mut gatherer = Gatherer {
        ctx,
        bases: Bases::new(ctx, fetches),
        inputs: Inputs::default(),
        open: Vec::new(),
        unnamed: usize::from(root.listing.is_some()),
        namespace: None,
        with_charts: HashSet::new(),
    };
    gatherer.root(root)?;
    Ok(Inputs { has_remote: gatherer.bases.is_used, ..gatherer.inputs })
}

struct Gatherer<'a> {
    ctx: &'a RenderContext<'a>,
    bases: Bases<'a>,
    inputs: Inputs,
    /// The folders that are being followed, outermost first.
    open: Vec<String>,
    /// How many of `open` have no kustomization in the source.
    unnamed: usize,
    /// The namespace of the innermost open kustomization that has one. Charts inherit it.
    namespace: Option<String>,
    /// The folders in the copy that inflate a chart, themselves or through a base.
    with_charts: HashSet<String>,
}

/// A file that holds references, and the folder that they start from.
#[derive(Clone, Copy)]
struct Referrer<'a> {
    file: &'a str,
    folder: &'a Place,
}

impl Gatherer<'_> {
    fn root(&mut self, root: &Root) -> Result<(), SyncError> {
        let folder = Place::local(&root.folder);
        self.inputs.root = folder.in_copy();
        let (file, mut kustomization) = match &root.listing {
            Some(listing) => {
                self.open.push(folder.shown());
                self.inputs.loose.extend(listing.files.iter().cloned());
                let entry = |path: &String| relative(&folder.in_copy(), &Place::local(path).in_copy());
                let resources: Vec<_> = listing.files.iter().chain(&listing.folders).map(entry).collect();
                (folder.shown(), json!({"resources": resources}))
            }
            None => self.enter(&folder)?,
        };
        let from = Referrer { file: &file, folder: &folder };
        // An emptied file must stay an error, or all that it used to list would be pruned.
        let is_overlaid = root.folder == self.ctx.folder && !is_empty(&kustomization);
        let spec = self.ctx.options.kustomize.as_ref().filter(|_| is_overlaid);
        if let Some((spec, map)) = spec.zip(kustomization.as_object_mut()) {
            overlay::edit(map, spec, overlay::components(self.ctx, spec)?, self.ctx.options.layout);
        }
        self.follow_all(&mut kustomization, from)?;
        let mut patches = Vec::new();
        for (index, patch) in spec.iter().flat_map(|spec| &spec.patches).enumerate() {
            let origin = format!("spec.kustomize.patches[{index}]");
            let path = match &patch.file {
                Some(file) => self.follow(file, Role::Patch, Referrer { file: &origin, ..from })?,
                // As a file, a patch is decrypted like any other, and errors name it without quoting it.
                None => {
                    relative(&folder.in_copy(), &self.add_made(from, origin, patch.patch.clone().into(), Role::Patch)?)
                }
            };
            patches.push(overlay::entry_for(patch, path));
            overlay::note_secrets(patch, &mut self.inputs.literals);
        }
        let charts = 0..root.listing.as_ref().map_or(0, |listing| listing.charts);
        self.inputs.listed = charts.map(|index| format!("{}/.listed-chart-{index}", folder.in_copy())).collect();
        if let Some(map) = kustomization.as_object_mut() {
            let listed = self.inputs.listed.iter().map(|place| relative(&folder.in_copy(), place).into());
            overlay::append(map, "resources", listed.collect());
            overlay::append(map, "patches", patches);
        }
        self.inputs.is_component = kustomization["kind"] == "Component";
        self.inputs.wants_origins = !ask_for_origins(&mut kustomization);
        self.inputs.file = file.clone();
        self.leave(&folder, file, &kustomization)
    }

    /// Gathers a base or component, and returns its folder in the copy.
    fn kustomization(&mut self, folder: &Place) -> Result<String, SyncError> {
        if self.with_charts.contains(&folder.in_copy()) {
            self.inputs.turns += 1;
            return self.kustomization(&folder.again(self.inputs.turns));
        }
        let place = format!("{}/{}", folder.in_copy(), KUSTOMIZATION_FILES[0]);
        if !self.inputs.copy.files.contains_key(&place) || self.inputs.roles.contains_key(&place) {
            let charts = self.inputs.inflated.len();
            let (file, mut kustomization) = self.enter(folder)?;
            self.follow_all(&mut kustomization, Referrer { file: &file, folder })?;
            self.with_charts.extend((self.inputs.inflated.len() > charts).then(|| folder.in_copy()));
            self.leave(folder, file, &kustomization)?;
        }
        Ok(folder.in_copy())
    }

    fn follow_all(&mut self, kustomization: &mut Value, from: Referrer) -> Result<(), SyncError> {
        let own = kustomization.as_object().and_then(|map| fields::get(map, "namespace")?.as_str());
        let outer = self.namespace.clone();
        self.namespace = own.filter(|own| !own.is_empty()).map(String::from).or(outer.clone());
        self.rewrite(kustomization, fields::OF_KUSTOMIZATION, from)?;
        kustomization.as_object_mut().map_or(Ok(()), |map| self.inflate(map, from))?;
        self.namespace = outer;
        Ok(())
    }

    /// Replaces `helmCharts` with resources, which will hold the charts' output. So kustomize never runs Helm.
    fn inflate(&mut self, kustomization: &mut Map<String, Value>, from: Referrer) -> Result<(), SyncError> {
        let mut resources = Vec::new();
        for entry in Entry::take_all(kustomization, from.file)? {
            if self.inputs.inflated.len() >= limits::INFLATED_CHARTS {
                return Err(limits::exceeded(
                    format!("with {}, the build", from.file),
                    format!("{} charts", limits::INFLATED_CHARTS),
                ));
            }
            let mut gatherer = helm_charts::Gatherer {
                ctx: self.ctx,
                bases: &mut self.bases,
                includes: &mut self.inputs.includes,
                file: from.file,
                folder: from.folder,
            };
            let mut chart = gatherer.chart(&entry, self.namespace.as_deref())?;
            if let Some((spec, inflation)) = self.ctx.options.kustomize.as_ref().zip(chart.inflation.as_mut()) {
                overlay::set_capabilities(&mut inflation.flags, spec);
            }
            // The ledger knows the chart by the way to it, since each user of a base has a release of its own.
            let way = format!("{}#{}", self.open[self.unnamed..].join(" > "), entry.label());
            let namesakes = self.inputs.inflated.iter().filter(|(_, it)| it.folder.split(" +").next() == Some(&way));
            chart.folder = match namesakes.count() {
                0 => way,
                earlier => format!("{way} +{earlier}"),
            };
            let place = format!("{}/.chart-{}", from.folder.in_copy(), self.inputs.inflated.len());
            resources.push(relative(&from.folder.in_copy(), &place).into());
            self.inputs.inflated.push((place, chart));
        }
        overlay::append(kustomization, "resources", resources);
        Ok(())
    }

    /// Pops the folder from `open`, and adds its rewritten kustomization to the copy.
    fn leave(&mut self, folder: &Place, file: String, kustomization: &Value) -> Result<(), SyncError> {
        self.open.pop();
        let place = format!("{}/{}", folder.in_copy(), KUSTOMIZATION_FILES[0]);
        self.inputs.roles.remove(&place);
        self.inputs.copy.put(place, file, to_yaml(kustomization).into())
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
            return Err(failure(match fields::fold(field) == "helmchartinflationgenerator" {
                true => {
                    format!("{shown} uses {field}, which is obsolete; run `kustomize edit fix`, or write helmCharts")
                }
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
            Reference::Local(text) => match from.folder.locate(self.ctx.tree, text, from.file)? {
                (file, false) => self.add_file(&file, role, from)?,
                (folder, true) if role == Role::Resource => self.kustomization(&folder)?,
                (folder, true) => {
                    return Err(failure(format!(
                        "{} needs a file where it names the folder {}",
                        from.file,
                        folder.shown()
                    )));
                }
            },
            Reference::Remote(address) => match self.bases.fetch(&address, role, from.file)? {
                Fetched::Nothing => return Ok(format!("{key}={}", address.written)),
                Fetched::File(content) => self.add_made(from, remote::shown(&address.url), content, role)?,
                Fetched::Folder(folder) => self.kustomization(&folder)?,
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
            Reference::Local(text) => match from.folder.locate(self.ctx.tree, text, from.file)? {
                (folder, true) => return self.plugin_folder(&folder, user, out),
                (file, false) => {
                    self.inputs.includes.extend(file.base.is_none().then(|| Unit::File(file.path.clone())));
                    (file.shown(), paths::read(file.tree(self.ctx.tree), &file.path)?)
                }
            },
            Reference::Remote(address) => match self.bases.fetch(&address, Role::Resource, from.file)? {
                Fetched::Nothing => {
                    out.push_str(&address.written);
                    return Ok(());
                }
                Fetched::File(content) => (remote::shown(&address.url), content),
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
                    "{file} configures a kustomize plugin that would run a program; only built-in ones are allowed, and charts go under helmCharts"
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

fn is_empty(kustomization: &Value) -> bool {
    kustomization.as_object().into_iter().flatten().all(|(name, value)| {
        value.is_null() || value == "" || ["apiversion", "kind"].contains(&fields::fold(name).as_str())
    })
}

/// Turns on kustomize's origin annotations. Returns false if the kustomization already asks for them.
fn ask_for_origins(kustomization: &mut Value) -> bool {
    // An empty kustomization is left unchanged, so that kustomize still rejects it.
    let is_empty = is_empty(kustomization);
    let Some(map) = kustomization.as_object_mut() else { return true };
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
