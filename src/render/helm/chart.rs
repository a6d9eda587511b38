//! Gathers a chart's files, and those of the charts that it depends on.

use super::inflation::Inflation;
use super::metadata::{dependencies, text};
use super::pull::Wanted;
use super::workspace::{PACKAGE, ROOT};
use crate::api::helm::ValuesFrom;
use crate::model::tree::Node;
use crate::model::yaml;
use crate::model::{SyncError, limits};
use crate::render::copy::Copy;
use crate::render::ignored::{self, Ignored};
use crate::render::layout::CHART_FILE;
use crate::render::{RenderContext, failure, paths, remote};
use serde_json::Value;
use std::collections::BTreeMap;

const IGNORE_FILE: &str = ".helmignore";

#[derive(Default)]
pub struct Chart {
    /// The chart's folder, relative to the Sync's path.
    pub folder: String,
    pub copy: Copy,
    /// Dependencies that are neither in `charts/` nor elsewhere in the source.
    pub to_pull: Vec<Wanted>,
    /// The source folders that hold the chart's `file://` dependencies.
    pub includes: Vec<String>,
    pub is_library: bool,
    pub referred: Referred,
    /// Set if a kustomization lists the chart.
    pub inflation: Option<Inflation>,
    /// The chart's own files that the Sync names. They can be read only once it is unpacked.
    pub own_files: Vec<OwnFile>,
}

#[derive(Debug)]
pub struct OwnFile {
    /// Where in the copy it is to be put.
    pub place: String,
    pub path: String,
    pub is_optional: bool,
}

/// The paths in the copy of the values files that come from Secrets and ConfigMaps.
#[derive(Debug, Default)]
pub struct Referred {
    pub all: Vec<String>,
    pub secret: Vec<String>,
    /// Those that hold one value, each with the entry that says where it goes.
    pub targeted: BTreeMap<String, ValuesFrom>,
}

/// Finds and checks what the chart in `folder`, or in that archive, is made of, without running or fetching anything.
pub fn gather(ctx: &RenderContext, folder: &str) -> Result<Chart, SyncError> {
    if !folder.is_empty() && ctx.tree.node(folder)? == Some(Node::File) {
        let mut packaged = Chart::default();
        packaged.copy.refer(PACKAGE.into(), folder.into());
        return Ok(packaged);
    }
    let mut gatherer = Gatherer { ctx, chart: Chart::default(), open: Vec::new(), entries: 0 };
    gatherer.chart(folder, ROOT)?;
    Ok(Chart { folder: paths::within(ctx.folder, folder).unwrap_or_default().into(), ..gatherer.chart })
}

struct Gatherer<'a> {
    ctx: &'a RenderContext<'a>,
    chart: Chart,
    /// The folders being read, with symlinks resolved, for detecting cycles.
    open: Vec<String>,
    entries: usize,
}

impl Gatherer<'_> {
    fn chart(&mut self, folder: &str, place: &str) -> Result<(), SyncError> {
        let mut own_rules = Ignored::default();
        let helmignore = self.read(folder, IGNORE_FILE)?;
        // Apply `.helmignore` here only if Helm and Git read all its patterns alike. Otherwise leave it to Helm.
        let understood = helmignore.filter(|(_, content)| {
            let text = String::from_utf8_lossy(content);
            !text.lines().any(|line| !line.starts_with('#') && (line.contains(['!', '{', '\\']) || line.contains("**")))
        });
        if let Some((file, content)) = &understood {
            own_rules.add(place, file, content, self.ctx.options.layout)?;
        }
        self.folder(folder, place, Ignored::above(self.ctx, folder)?, &own_rules)?;
        if let Some((file, _)) = understood {
            // Empty the applied file, or Helm would also apply it to the archives that are unpacked in the copy.
            self.chart.copy.put(paths::join(place, IGNORE_FILE), file, Vec::new())?;
        }
        let (file, about) = self
            .document(folder, CHART_FILE)?
            .ok_or_else(|| failure(format!("{} is named as a chart, but has no {CHART_FILE}", paths::shown(folder))))?;
        self.chart.is_library |= place == ROOT && about["type"] == "library";
        let ((file, listed), lock) = match self.document(folder, "requirements.yaml")? {
            Some(requirements) => (requirements, "requirements.lock"),
            None => ((file, about), "Chart.lock"),
        };
        let (lock_file, locked) = self.document(folder, lock)?.unwrap_or_default();
        let vendored = self.vendored(place)?;
        self.open.push(folder.into());
        let mut added = Vec::new();
        for (index, dependency) in dependencies(&listed).enumerate() {
            let [name, repository, version] = ["name", "repository", "version"].map(|field| text(&dependency[field]));
            // The lock lists the dependencies in the same order.
            let lock =
                dependencies(&locked).nth(index).filter(|it| it["name"] == name && it["repository"] == repository);
            let is_exact = semver::Version::parse(version.trim_start_matches('v')).is_ok();
            let version = lock.filter(|_| !is_exact).map_or(version, |lock| text(&lock["version"]));
            let is_there =
                vendored.iter().any(|found| is_named(found, &name)) || added.contains(&(name.clone(), version.clone()));
            // Like `helm dependency build`. `helm install` reads no lock, so it is ignored for vendored charts.
            if !is_there && !locked.is_null() && !super::lock::is_current(&listed, &locked) {
                let advice = "run `helm dependency update`, and commit it";
                return Err(failure(format!("{lock_file} is out of step with the dependencies in {file}; {advice}")));
            }
            added.push((name.clone(), version.clone()));
            let refuse = |why: &str| failure(format!("{file}: the dependency {name} {why}"));
            let place = format!("{place}/charts/dependency-{index}");
            if let Some(path) = repository.strip_prefix("file://") {
                let path = paths::follow(folder, path).ok_or_else(|| refuse("is outside the repository"))?;
                if !is_there {
                    let real = paths::resolve(self.ctx.tree, &path)?.filter(|real| real.is_folder);
                    let real = real.ok_or_else(|| refuse(&format!("is not in {path}")))?;
                    self.chart(&real.path, &place)?;
                    self.chart.includes.push(real.path);
                }
            } else if !is_there {
                let repository = super::pull::address(&repository)
                    .ok_or_else(|| refuse("is not in charts/, and has no https://, oci:// or file:// repository"))?;
                remote::permit(self.ctx.options, &file, &repository)?;
                self.chart.to_pull.push(Wanted { place, repository, name, version });
            }
        }
        self.open.pop();
        Ok(())
    }

    fn folder(&mut self, folder: &str, place: &str, mut rules: Ignored, own_rules: &Ignored) -> Result<(), SyncError> {
        self.ctx.check_deadline(folder)?;
        if self.open.iter().any(|open| open == folder) {
            return Err(failure(format!(
                "{} contains itself, through a symbolic link or a dependency",
                paths::shown(folder)
            )));
        }
        let entries = self.ctx.tree.list(folder)?;
        self.entries += entries.len();
        if self.entries > limits::FILES || self.open.len() >= limits::FOLDER_DEPTH {
            let limit = format!("{} files or {} nested folders", limits::FILES, limits::FOLDER_DEPTH);
            return Err(limits::exceeded(format!("with {}, the chart", paths::shown(folder)), limit));
        }
        if entries.iter().any(|(name, _)| name == ignored::FILE) {
            rules.read(self.ctx, folder, folder)?;
        }
        self.open.push(folder.into());
        for (name, node) in entries {
            let path = paths::join(folder, &name);
            let place = paths::join(place, &name);
            let is_folder = node == Node::Folder;
            let is_ignored = rules.covers(&path, is_folder) && !(is_folder && rules.may_bring_back(&path));
            if is_ignored || own_rules.covers(&place, is_folder) {
                continue;
            }
            match paths::resolve_entry(self.ctx.tree, path, &node)? {
                real if real.is_folder => self.folder(&real.path, &place, rules.clone(), own_rules)?,
                real => self.chart.copy.refer(place, real.path),
            }
        }
        self.open.pop();
        Ok(())
    }

    /// The names of the charts in the `charts/` of the chart at `place`; for archives, their file names.
    fn vendored(&self, place: &str) -> Result<Vec<String>, SyncError> {
        let folder = format!("{place}/charts");
        let mut names = Vec::new();
        for (place, file) in &self.chart.copy.files {
            match paths::within(&folder, place).map(paths::split) {
                Some(("", archive)) if archive.ends_with(".tgz") => names.push(archive.to_owned()),
                Some((chart, CHART_FILE)) if !chart.contains('/') => {
                    let (folder, name) = paths::split(&file.origin);
                    names.extend(self.document(folder, name)?.map(|(_, about)| text(&about["name"])));
                }
                _ => {}
            }
        }
        Ok(names)
    }

    fn read(&self, folder: &str, name: &str) -> Result<Option<(String, Vec<u8>)>, SyncError> {
        let file = paths::resolve(self.ctx.tree, &paths::join(folder, name))?.filter(|real| !real.is_folder);
        file.map(|file| paths::read(self.ctx.tree, &file.path).map(|content| (file.path, content))).transpose()
    }

    fn document(&self, folder: &str, name: &str) -> Result<Option<(String, Value)>, SyncError> {
        let Some((file, content)) = self.read(folder, name)? else { return Ok(None) };
        let first = yaml::values(&content).map_err(|fault| fault.in_file(&file))?.into_iter().next();
        Ok(Some((file, first.unwrap_or_default().1)))
    }
}

/// Whether `found` is the chart `name`, or an archive named as `helm package` would name it.
fn is_named(found: &str, name: &str) -> bool {
    match found.strip_prefix(name) {
        Some("" | ".tgz") => true,
        Some(rest) => rest.strip_prefix('-').and_then(|rest| rest.strip_suffix(".tgz")).is_some_and(|version| {
            version
                .trim_start_matches('v')
                .split(['.', '-', '+'])
                .next()
                .is_some_and(|major| major.parse::<u64>().is_ok())
        }),
        None => false,
    }
}
