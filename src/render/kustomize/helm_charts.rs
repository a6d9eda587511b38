//! Reads a kustomization's `helmCharts`, and gathers each chart with its values files.

use super::bases::{Bases, Fetched};
use super::fields::{self, Role};
use super::reference::{Place, Reference};
use crate::model::SyncError;
use crate::render::helm::{self, Chart, Flags, Inflation, Merge};
use crate::render::walk::Unit;
use crate::render::{RenderContext, failure, paths, remote};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::collections::HashSet;

/// What `helm template` calls a release that has no name.
const DEFAULT_RELEASE: &str = "release-name";

/// One item of `helmCharts`, with the `helmGlobals` of its kustomization. An empty text is one that is not set.
pub struct Entry {
    name: String,
    repo: String,
    version: String,
    allows_prereleases: bool,
    home: String,
    has_config_home: bool,
    release_name: String,
    namespace: String,
    values_file: String,
    more_values_files: Vec<String>,
    inline: Map<String, Value>,
    merge: Merge,
    flags: Flags,
}

/// The fields of one map that have not been read yet. Errors never quote a value.
struct Unread {
    fields: Map<String, Value>,
    /// The file and the field, for messages.
    subject: String,
}

impl Unread {
    fn of(value: Value, subject: String) -> Result<Self, SyncError> {
        match value {
            Value::Object(fields) => Ok(Self { fields, subject }),
            _ => Err(failure(format!("{subject} must be a map"))),
        }
    }

    fn take<T: DeserializeOwned + Default>(&mut self, name: &str, shape: &str) -> Result<T, SyncError> {
        let Some(value) = fields::take(&mut self.fields, &fields::fold(name)) else { return Ok(T::default()) };
        serde_json::from_value(value).map_err(|_| self.refuse(name, &format!("must be {shape}")))
    }

    fn text(&mut self, name: &str) -> Result<String, SyncError> {
        self.take(name, "a string; put it in quotes")
    }

    fn flag(&mut self, name: &str) -> Result<bool, SyncError> {
        self.take(name, "true or false")
    }

    fn refuse(&self, name: &str, why: &str) -> SyncError {
        failure(format!("{}.{name} {why}", self.subject))
    }

    fn finish(self) -> Result<(), SyncError> {
        let Some(name) = self.fields.keys().next() else { return Ok(()) };
        Err(failure(format!("{} has the unknown field {:?}", self.subject, name.chars().take(40).collect::<String>())))
    }
}

impl Entry {
    /// Removes `helmCharts` and `helmGlobals` from the kustomization in `file`, and returns the entries.
    pub fn take_all(kustomization: &mut Map<String, Value>, file: &str) -> Result<Vec<Self>, SyncError> {
        let globals = fields::take(kustomization, "helmglobals");
        let charts = fields::take(kustomization, "helmcharts");
        if (globals.is_some() || charts.is_some()) && fields::get(kustomization, "resources").is_none() {
            // kustomize must not take what is left for an empty file.
            fields::take(kustomization, "resources");
            kustomization.insert("resources".into(), Value::Array(Vec::new()));
        }
        let mut globals = Unread::of(globals.unwrap_or(Map::new().into()), format!("{file}: helmGlobals"))?;
        let home = Some(globals.text("chartHome")?).filter(|home| !home.is_empty()).unwrap_or("charts".into());
        let has_config_home = !globals.text("configHome")?.is_empty();
        globals.finish()?;
        let Value::Array(charts) = charts.unwrap_or(Value::Array(Vec::new())) else {
            return Err(failure(format!("{file}: helmCharts must be a list")));
        };
        let read = |(index, chart)| {
            Self::read(Unread::of(chart, format!("{file}: helmCharts[{index}]"))?, home.clone(), has_config_home)
        };
        charts.into_iter().enumerate().map(read).collect()
    }

    fn read(mut unread: Unread, home: String, has_config_home: bool) -> Result<Self, SyncError> {
        let release_name = match (unread.text("releaseName")?, unread.text("nameTemplate")?) {
            (name, template) if name.is_empty() && template.is_empty() => DEFAULT_RELEASE.into(),
            (name, template) if template.is_empty() => name,
            (name, template) if name.is_empty() && !template.contains("{{") => template,
            _ => return Err(unread.refuse("nameTemplate", "could give another name each time; set only releaseName")),
        };
        let merge = match unread.text("valuesMerge")?.as_str() {
            "" | "override" => Merge::InlineWins,
            "merge" => Merge::FileWins,
            "replace" => Merge::InlineAlone,
            _ => return Err(unread.refuse("valuesMerge", "must be override, merge or replace")),
        };
        // It changes only what Helm prints when it fails, which would be the values.
        unread.flag("debug")?;
        let entry = Self {
            name: unread.text("name")?,
            repo: unread.text("repo")?,
            version: unread.text("version")?,
            allows_prereleases: unread.flag("devel")?,
            home,
            has_config_home,
            release_name,
            namespace: unread.text("namespace")?,
            values_file: unread.text("valuesFile")?,
            more_values_files: unread.take("additionalValuesFiles", "a list of paths")?,
            inline: unread.take("valuesInline", "a map")?,
            merge,
            flags: Flags {
                skips_crds: !unread.flag("includeCRDs")?,
                skips_hooks: unread.flag("skipHooks")?,
                prints_tests: !unread.flag("skipTests")?,
                kube_version: Some(unread.text("kubeVersion")?).filter(|version| !version.is_empty()),
                api_versions: unread.take("apiVersions", "a list of strings")?,
                parameters: Vec::new(),
            },
        };
        if entry.name.is_empty() {
            return Err(unread.refuse("name", "is missing"));
        }
        unread.finish().map(|()| entry)
    }

    /// What tells it from the other entries of its kustomization.
    pub fn label(&self) -> String {
        format!("{}/{}", self.name, self.release_name)
    }

    /// Where kustomize looks for the chart, and would unpack it, from the kustomization's folder.
    fn path(&self) -> String {
        let Self { home, name, version, .. } = self;
        match self.repo.is_empty() || version.is_empty() {
            true => format!("{home}/{name}"),
            false => format!("{home}/{name}-{version}/{name}"),
        }
    }

    fn wanted_version(&self) -> &str {
        match self.version.as_str() {
            "" if self.allows_prereleases => ">0.0.0-0",
            "" => "*",
            version => version,
        }
    }
}

/// Gathers the charts of the kustomization `file` in `folder`.
pub struct Gatherer<'a, 'b> {
    pub ctx: &'a RenderContext<'a>,
    pub bases: &'b mut Bases<'a>,
    pub includes: &'b mut HashSet<Unit>,
    pub file: &'b str,
    pub folder: &'b Place,
}

impl Gatherer<'_, '_> {
    /// `namespace` is the one that the chart inherits from the kustomizations around it.
    pub fn chart(&mut self, entry: &Entry, namespace: Option<&str>) -> Result<Chart, SyncError> {
        let file = self.file;
        let path = entry.path();
        let found = self.folder.find(self.ctx.tree, &path, file)?.filter(|(_, is_folder)| *is_folder);
        let mut chart = match &found {
            Some((folder, _)) => self.local(folder)?,
            None if entry.repo.is_empty() => {
                let advice = "add it, or give its repo";
                return Err(failure(format!(
                    "{file} names the chart {}, which is not in {path}; {advice}",
                    entry.name
                )));
            }
            None if entry.has_config_home => {
                let advice = "remove it, or give a private chart a Sync with helm.chart.credentials";
                return Err(failure(format!("{file}: helmGlobals.configHome is never read for a download; {advice}")));
            }
            None => helm::named_by(self.ctx, file, &entry.repo, &entry.name, entry.wanted_version())?,
        };
        let mut inflation = Inflation {
            file: file.into(),
            release_name: entry.release_name.clone(),
            namespace: Some(entry.namespace.as_str()).filter(|own| !own.is_empty()).or(namespace).map(String::from),
            flags: entry.flags.clone(),
            own_files: Vec::new(),
            has_default_file: entry.values_file.is_empty(),
            inline: entry.inline.clone(),
            merge: entry.merge,
        };
        let unpacked_at = paths::follow(&self.folder.path, &path).filter(|_| found.is_none());
        for (index, text) in [&entry.values_file].into_iter().chain(&entry.more_values_files).enumerate() {
            let full = paths::follow(&self.folder.path, text);
            let in_download = unpacked_at.as_ref().zip(full.as_ref()).and_then(|(at, full)| paths::within(at, full));
            match in_download.or((index == 0 && text.is_empty()).then_some("values.yaml")) {
                Some(own) => inflation.own_files.push((index, own.into())),
                None => {
                    let (origin, content) = self.values(text)?;
                    chart.copy.put(helm::values_place(index), origin, content)?;
                }
            }
        }
        chart.inflation = Some(inflation);
        Ok(chart)
    }

    fn local(&mut self, folder: &Place) -> Result<Chart, SyncError> {
        let ctx = RenderContext { tree: folder.tree(self.ctx.tree), ..*self.ctx };
        let mut chart = helm::inspect(&ctx, &folder.path)?;
        if folder.base.is_none() {
            self.includes.extend(chart.includes.drain(..).chain([folder.path.clone()]).map(Unit::Chart));
        } else {
            // Files that are read later are read from the source.
            chart.copy.load(&ctx)?;
            chart.copy.files.values_mut().for_each(|file| file.origin = folder.beside(&file.origin).shown());
        }
        Ok(chart)
    }

    /// The name and content of a values file.
    fn values(&mut self, text: &str) -> Result<(String, Vec<u8>), SyncError> {
        match Reference::of(text, Role::Data, self.file)? {
            Reference::Remote(address) => match self.bases.fetch(&address, Role::Data, self.file)? {
                Fetched::File(content) => Ok((remote::shown(&address.url), content)),
                Fetched::Nothing | Fetched::Folder(_) => Ok((remote::shown(&address.url), text.into())),
            },
            Reference::Local(_) | Reference::Inline(_) => match self.folder.locate(self.ctx.tree, text, self.file)? {
                (folder, true) => {
                    Err(failure(format!("{} needs a file where it names the folder {}", self.file, folder.shown())))
                }
                (file, false) => {
                    self.includes.extend(file.base.is_none().then(|| Unit::File(file.path.clone())));
                    Ok((file.shown(), paths::read(file.tree(self.ctx.tree), &file.path)?))
                }
            },
        }
    }
}
