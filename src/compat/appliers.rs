//! Which kustomizations and Flux Kustomizations of the input lead to each document, judged by the paths of the files.

use super::settings::Found;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

pub struct Appliers<'a> {
    by_file: BTreeMap<PathBuf, Vec<&'a Found>>,
    all: &'a [Found],
}

impl<'a> Appliers<'a> {
    /// A Flux Kustomization counts for every folder that ends in its path, since the repository's root is not known.
    pub fn among(all: &'a [Found]) -> Self {
        Self::with_roots(all, |_, _| true)
    }

    /// `is_root` is given a Flux Kustomization's file, and says whether its path may start from a certain folder.
    fn with_roots(all: &'a [Found], is_root: fn(&Path, &Path) -> bool) -> Self {
        let tree = Tree::of(all);
        let mut by_file: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for applier in all {
            let files = match file(applier) {
                Some(own) if applier.is_overlay() => tree.built_from(own.parent().map(Path::to_owned)),
                Some(own) if applier.is_flux_kustomization() => {
                    tree.applied_by(&applier.body["spec"], |root| is_root(&own, root))
                }
                _ => continue,
            };
            files.into_iter().for_each(|file| by_file.entry(file.to_owned()).or_default().push(applier));
        }
        Self { by_file, all }
    }

    /// For an object of the cluster, this is the Kustomization that its labels name.
    pub fn of(&self, found: &Found) -> Vec<&'a Found> {
        let label = |part: &str| &found.body["metadata"]["labels"][format!("kustomize.toolkit.fluxcd.io/{part}")];
        let name = label("name");
        let namespace = label("namespace");
        let is_named = |it: &&Found| it.is_flux_kustomization() && *name == it.id.name && *namespace == it.id.namespace;
        let mut appliers = match file(found) {
            Some(file) => self.by_file.get(&file).cloned().unwrap_or_default(),
            None => self.all.iter().filter(is_named).collect(),
        };
        appliers.retain(|applier| !std::ptr::eq(*applier, found));
        appliers
    }
}

/// The namespace to which a kustomization or Flux Kustomization moves its objects.
pub fn target_namespace(applier: &Found) -> Option<&str> {
    let body = &applier.body;
    let namespace = if applier.is_overlay() { &body["namespace"] } else { &body["spec"]["targetNamespace"] };
    namespace.as_str().filter(|name| !name.is_empty())
}

/// Gives each document that names no namespace the one to which it is moved, if there is only one.
pub fn settle_namespaces(all: &mut [Found]) {
    // A path such as `./app` fits many folders, and a wrong namespace would be worse than none.
    let appliers = Appliers::with_roots(all, |file, root| file.starts_with(root));
    let only_target = |found: &Found| {
        let mut targets: BTreeSet<_> = appliers.of(found).into_iter().filter_map(target_namespace).collect();
        let first = targets.pop_first().filter(|name| !name.contains('$'))?;
        (targets.is_empty() && !found.names_its_namespace()).then(|| first.to_owned())
    };
    let namespaces: Vec<_> = all.iter().map(only_target).collect();
    for (found, namespace) in all.iter_mut().zip(namespaces) {
        if let Some(namespace) = namespace {
            (found.id.namespace, found.is_namespace_guessed) = (namespace, false);
        }
    }
}

struct Tree<'a> {
    files: BTreeSet<PathBuf>,
    folders: BTreeSet<PathBuf>,
    /// Each kustomization, under its folder.
    overlays: BTreeMap<PathBuf, &'a Value>,
}

impl<'a> Tree<'a> {
    fn of(all: &'a [Found]) -> Self {
        let files: BTreeSet<_> = all.iter().filter_map(file).collect();
        let folders = files.iter().flat_map(|file| file.ancestors().skip(1)).map(Path::to_owned).collect();
        let overlays = all.iter().filter(|found| found.is_overlay());
        let overlays = overlays.filter_map(|found| Some((file(found)?.parent()?.to_owned(), &found.body))).collect();
        Self { files, folders, overlays }
    }

    fn below<'t>(&'t self, path: &Path) -> impl Iterator<Item = &'t Path> {
        self.files.range(path.to_owned()..).map(PathBuf::as_path).take_while(move |file| file.starts_with(path))
    }

    /// The files that kustomize reads for these resources. A folder whose kustomization is unknown counts whole.
    fn built_from(&self, resources: impl IntoIterator<Item = PathBuf>) -> BTreeSet<&Path> {
        let mut ahead: Vec<_> = resources.into_iter().collect();
        let mut seen = BTreeSet::new();
        let mut files = BTreeSet::new();
        while let Some(path) = ahead.pop() {
            match self.overlays.get(&path) {
                _ if !seen.insert(path.clone()) => {}
                Some(overlay) => {
                    ahead.extend(
                        ["resources", "bases", "components"].iter().flat_map(|it| entries(&path, &overlay[it])),
                    );
                }
                None => files.extend(self.below(&path)),
            }
        }
        files
    }

    /// Flux takes each file of its folder, but builds the outermost kustomization that a file lies under instead.
    fn applied_by(&self, spec: &Value, is_root: impl Fn(&Path) -> bool) -> BTreeSet<&Path> {
        let path = normal(Path::new(spec["path"].as_str().unwrap_or_default().trim_start_matches('/')));
        let mut resources = BTreeSet::new();
        let fits = |folder: &&PathBuf| {
            folder.ends_with(&path) && folder.ancestors().nth(path.iter().count()).is_some_and(&is_root)
        };
        // A path that is the root does not count, since that could be any repository's root.
        for folder in self.folders.iter().filter(fits).filter(|_| path.file_name().is_some()) {
            for file in self.below(folder) {
                let within = file.ancestors().take_while(|it| it.starts_with(folder));
                resources.insert(within.filter(|it| self.overlays.contains_key(*it)).last().unwrap_or(file).to_owned());
            }
            resources.extend(entries(folder, &spec["components"]));
        }
        self.built_from(resources)
    }
}

fn file(found: &Found) -> Option<PathBuf> {
    Some(normal(Path::new(&*found.position.as_ref()?.file)))
}

fn entries(folder: &Path, list: &Value) -> Vec<PathBuf> {
    items(list).iter().filter_map(|entry| Some(normal(&folder.join(entry.as_str()?)))).collect()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Normalises a path lexically, removing `.` and, where possible, `..`.
fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => _ = normal.pop(),
            _ => normal.push(part),
        }
    }
    normal
}
