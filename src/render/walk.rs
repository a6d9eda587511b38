//! Finds what there is to render under a path: manifest files, kustomizations and charts.

use super::argocd::Filter;
use super::ignored::{self, Ignored};
use super::layout::{CHART_FILE, KUSTOMIZATION_FILES};
use super::paths::{self, Real};
use super::{RenderContext, failure};
use crate::model::tree::Node;
use crate::model::{SyncError, limits};
use std::collections::HashSet;

/// Something that is rendered on its own, by its real path.
#[derive(PartialEq, Eq, Hash, Clone)]
pub enum Unit {
    File(String),
    Kustomization(String),
    Chart(String),
}

/// Returns the units at `path`, in name order, and any errors. `start` is `path` with symlinks resolved.
pub fn units(ctx: &RenderContext, path: &str, start: &Real) -> (Vec<Unit>, Vec<SyncError>) {
    if !start.is_folder && start.path.ends_with(".tgz") {
        return (vec![Unit::Chart(start.path.clone())], Vec::new());
    } else if !start.is_folder {
        let (folder, name) = paths::split(&start.path);
        return (vec![built_by(name, folder).unwrap_or_else(|| Unit::File(start.path.clone()))], Vec::new());
    }
    let mut walk = Walk {
        ctx,
        units: Vec::new(),
        problems: Vec::new(),
        open: Vec::new(),
        seen: HashSet::new(),
        entries: 0,
        submodules: HashSet::new(),
        defaults: ctx.options.layout.is_flux().then(Ignored::flux_defaults).unwrap_or_default(),
        has_rules: None,
        filter: Filter::default(),
    };
    let walked = Ignored::above(ctx, path).and_then(|rules| {
        walk.submodules = submodules(ctx)?;
        walk.filter = Filter::of(&ctx.options.source.spec, path)?;
        walk.has_rules = rules.has_rules_of_sync().then_some(true);
        walk.folder(path, &start.path, rules.clone())?;
        if walk.units.is_empty() && rules.covers(path, true) {
            let or_sync = if rules.has_rules_of_sync() { "source.ignore or " } else { "" };
            let file = ignored::FILE;
            return Err(failure(format!("{or_sync}a {file} file leaves out all of {path}; change it or the path")));
        }
        Ok(())
    });
    walk.problems.extend(walked.err());
    (walk.units, walk.problems)
}

/// Returns `folder` as a chart or kustomization, if the file `name` marks it as one.
fn built_by(name: &str, folder: &str) -> Option<Unit> {
    match name {
        CHART_FILE => Some(Unit::Chart(folder.into())),
        _ => KUSTOMIZATION_FILES.contains(&name).then(|| Unit::Kustomization(folder.into())),
    }
}

/// The folders that `.gitmodules` names.
fn submodules(ctx: &RenderContext) -> Result<HashSet<String>, SyncError> {
    const FILE: &str = ".gitmodules";
    let content = if ctx.tree.node(FILE)? == Some(Node::File) { paths::read(ctx.tree, FILE)? } else { Vec::new() };
    let text = String::from_utf8_lossy(&content);
    let settings = text.lines().filter_map(|line| line.split_once('=')).filter(|(name, _)| name.trim() == "path");
    Ok(settings.filter_map(|(_, path)| paths::follow("", path.trim().trim_matches('"'))).collect())
}

struct Walk<'a> {
    ctx: &'a RenderContext<'a>,
    units: Vec<Unit>,
    problems: Vec<SyncError>,
    /// The real paths of the folders that are being read.
    open: Vec<String>,
    /// The units found so far, so that one reached again through a symlink is rendered once.
    seen: HashSet<Unit>,
    entries: usize,
    submodules: HashSet<String>,
    /// The ignore rules that apply if the whole repository has none.
    defaults: Ignored,
    /// Whether the repository has any ignore rule. Computed on first use.
    has_rules: Option<bool>,
    filter: Filter,
}

impl Walk<'_> {
    fn folder(&mut self, path: &str, real: &str, mut rules: Ignored) -> Result<(), SyncError> {
        if self.open.iter().any(|open| open == real) {
            return Err(failure(format!(
                "{path} is a loop of symbolic links back to {}; remove the link",
                paths::shown(real)
            )));
        }
        if self.open.len() >= limits::FOLDER_DEPTH {
            return Err(limits::exceeded(path, format!("{} nested folders", limits::FOLDER_DEPTH)));
        }
        self.ctx.check_deadline(path)?;
        let entries = self.ctx.tree.list(real)?;
        self.entries += entries.len();
        if self.entries > limits::FILES {
            return Err(limits::exceeded(paths::shown(path), format!("{} files", limits::FILES)));
        }
        let has = |name: &str| entries.iter().any(|(entry, node)| entry == name && *node != Node::Folder);
        if has(ignored::FILE) {
            rules.read(self.ctx, path, real)?;
        }
        let options = self.ctx.options;
        let mut builders = options.layout.builders(options.helm.is_some()).into_iter();
        let builder = builders.find(|name| has(name) && !rules.covers(&paths::join(path, name), false));
        if let Some(unit) = builder.and_then(|name| built_by(name, real)) {
            self.add(unit);
            return Ok(());
        }
        self.open.push(real.into());
        for (name, node) in entries.iter().filter(|(name, _)| !options.layout.hides(name)) {
            if self.problems.len() > super::MAX_PROBLEMS {
                break;
            }
            if let Err(problem) = self.entry(&paths::join(path, name), paths::join(real, name), node, &rules) {
                self.problems.push(problem);
            }
        }
        self.open.pop();
        Ok(())
    }

    fn entry(&mut self, path: &str, stored: String, node: &Node, rules: &Ignored) -> Result<(), SyncError> {
        let layout = self.ctx.options.layout;
        let is_link = matches!(node, Node::Link(_));
        // Flux follows no link, and Argo CD only one to a manifest.
        if is_link && (layout.is_flux() || layout.is_argo() && !layout.is_manifest(path) && !path.ends_with(".jsonnet"))
        {
            return Ok(());
        }
        if *node != Node::Folder && !self.filter.admits(path) {
            return Ok(());
        }
        let real = match paths::resolve_entry(self.ctx.tree, stored, node) {
            Err(_) if rules.covers(path, true) => return Ok(()),
            real => real?,
        };
        if real.is_folder {
            if self.enters(path, &real.path, is_link, rules)? {
                self.folder(path, &real.path, rules.clone())?;
            }
        } else if layout.is_argo() && path.ends_with(".jsonnet") && !rules.covers(path, false) {
            return Err(failure(format!(
                "{path} is Jsonnet, which espalier does not run; commit what it prints instead"
            )));
        } else if layout.is_manifest(path) && !rules.covers(path, false) && !self.is_ignored_by_default(path, false)? {
            self.add(Unit::File(real.path));
        }
        Ok(())
    }

    fn enters(&mut self, path: &str, real: &str, is_link: bool, rules: &Ignored) -> Result<bool, SyncError> {
        let layout = self.ctx.options.layout;
        let is_submodule = self.submodules.contains(real);
        if !layout.recurses || is_submodule && !layout.reads_submodules || is_link && layout.is_argo() {
            return Ok(false);
        }
        Ok(match rules.covers(path, true) {
            false => !self.is_ignored_by_default(path, true)?,
            // A link or submodule may be ignored because it is unreadable, so enter only if an exception names it.
            true if is_link || is_submodule => rules.names_something_in(path),
            // Flux also honours exceptions in ignore files deeper inside an ignored folder.
            true => layout.is_flux() || rules.may_bring_back(path) || self.has_own_rules(real)?,
        })
    }

    fn has_own_rules(&self, folder: &str) -> Result<bool, SyncError> {
        let mut own = Ignored::default();
        own.read(self.ctx, folder, folder).map(|()| !own.is_empty())
    }

    fn is_ignored_by_default(&mut self, path: &str, is_folder: bool) -> Result<bool, SyncError> {
        if !self.defaults.covers(path, is_folder) {
            return Ok(false);
        }
        let has_rules = self.has_rules.map_or_else(|| self.repository_has_rules(), Ok)?;
        Ok(!*self.has_rules.insert(has_rules))
    }

    fn repository_has_rules(&self) -> Result<bool, SyncError> {
        let mut ahead = vec![String::new()];
        while let Some(folder) = ahead.pop() {
            self.ctx.check_deadline(&folder)?;
            for (name, node) in self.ctx.tree.list(&folder)? {
                if name == ignored::FILE && self.has_own_rules(&folder)? {
                    return Ok(true);
                }
                let path = paths::join(&folder, &name);
                ahead.extend((node == Node::Folder && !self.submodules.contains(&path)).then_some(path));
            }
        }
        Ok(false)
    }

    fn add(&mut self, unit: Unit) {
        if self.seen.insert(unit.clone()) {
            self.units.push(unit);
        }
    }
}
