//! The settings of a chart that a kustomization lists under `helmCharts`.

use super::workspace::{ROOT, parameter_place, values_place};
use crate::api::helm::{Crds, Helm, HelmParameter};
use crate::model::SyncError;
use crate::render::copy::Copy;
use crate::render::{Options, failure, paths};
use serde_json::{Map, Value};

#[derive(Debug, Default)]
pub struct Inflation {
    /// The kustomization's file, for messages.
    pub file: String,
    pub release_name: String,
    /// Default: the Sync's.
    pub namespace: Option<String>,
    pub flags: Flags,
    /// The values files that come with the chart: the index of each among the values files, and its path in the chart.
    pub own_files: Vec<(usize, String)>,
    /// Whether the first values file is the chart's `values.yaml` because the kustomization names none.
    pub has_default_file: bool,
    pub inline: Map<String, Value>,
    pub merge: Merge,
}

/// kustomize's `valuesMerge`: how the inline values combine with the first values file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Merge {
    #[default]
    InlineWins,
    FileWins,
    InlineAlone,
}

/// What `helm template` prints and takes the cluster to be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    pub skips_crds: bool,
    pub skips_hooks: bool,
    pub prints_tests: bool,
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    /// `--set` and its kin.
    pub parameters: Vec<String>,
}

impl Flags {
    /// For a chart that the Sync itself names.
    pub fn of(helm: &Helm) -> Self {
        let parameters = helm.parameters.iter().enumerate().map(|(index, parameter)| match parameter {
            HelmParameter { name, file: Some(_), .. } => format!("--set-file={name}={}", parameter_place(index)),
            HelmParameter { name, value, force_string: true, .. } => format!("--set-string={name}={value}"),
            HelmParameter { name, value, .. } => format!("--set={name}={value}"),
        });
        Self {
            skips_crds: [helm.crds, helm.crds_on_install.unwrap_or(helm.crds)] == [Crds::Skip; 2],
            skips_hooks: false,
            prints_tests: helm.run_tests,
            kube_version: helm.kube_version.clone(),
            api_versions: helm.api_versions.clone(),
            parameters: parameters.collect(),
        }
    }

    pub fn args(&self) -> Vec<String> {
        let switches = [
            (!self.skips_crds, "--include-crds"),
            (self.skips_hooks, "--no-hooks"),
            (!self.prints_tests, "--skip-tests"),
        ];
        let switches = switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.to_owned());
        let version = self.kube_version.iter().map(|version| format!("--kube-version={version}"));
        let apis = self.api_versions.iter().map(|api| format!("--api-versions={api}"));
        switches.chain(version).chain(apis).chain(self.parameters.iter().cloned()).collect()
    }

    /// Whether Helm must be kept from the cluster, whose capabilities would replace the given ones.
    pub fn sets_capabilities(&self) -> bool {
        self.kube_version.is_some() || !self.api_versions.is_empty()
    }
}

impl Inflation {
    /// The options for this chart. The Sync's `helm` settings and chart credentials are not meant for it.
    pub fn options(&self, of_sync: &Options) -> Options {
        Options {
            namespace: self.namespace.clone().unwrap_or_else(|| of_sync.namespace.clone()),
            release_name: self.release_name.clone(),
            helm: None,
            helm_values_from: Vec::new(),
            chart_credentials: None,
            chart_signers: None,
            ..of_sync.clone()
        }
    }

    /// Copies `own_files` to the values files, once the chart is unpacked.
    pub fn add_own_files(&self, copy: &mut Copy) -> Result<(), SyncError> {
        for (index, path) in &self.own_files {
            let (origin, content) = match copy.files.get(&paths::join(ROOT, path)) {
                Some(file) => (file.origin.clone(), file.content().into()),
                None if *index == 0 && self.has_default_file => (self.file.clone(), Vec::new()),
                None => {
                    return Err(failure(format!("{} names the values file {path}, which its chart lacks", self.file)));
                }
            };
            copy.put(values_place(*index), origin, content)?;
        }
        Ok(())
    }

    /// What Helm is given in place of the first values file.
    pub fn combined(&self, file: Value) -> Value {
        let inline = Value::Object(self.inline.clone());
        match self.merge {
            Merge::InlineWins => patched(file, inline),
            Merge::FileWins => patched(inline, file),
            Merge::InlineAlone => inline,
        }
    }
}

/// A JSON merge patch. So a null takes a key out of the file, and the chart's default for it comes back.
fn patched(base: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut fields = if let Value::Object(fields) = base { fields } else { Map::new() };
    for (key, change) in changes {
        let earlier = fields.remove(&key).unwrap_or_default();
        fields.extend((!change.is_null()).then(|| (key, patched(earlier, change))));
    }
    Value::Object(fields)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_winning_side_replaces_lists_and_removes_what_it_sets_to_null() {
        let file = json!({"a": {"b": 1, "c": 1}, "list": [1, 2], "gone": 1, "blank": null});
        let inline = json!({"a": {"b": 2}, "list": [3], "gone": null, "blank": 2});
        let combined = |merge| {
            Inflation { inline: inline.as_object().unwrap().clone(), merge, ..Inflation::default() }
                .combined(file.clone())
        };
        assert_eq!(combined(Merge::InlineWins), json!({"a": {"b": 2, "c": 1}, "list": [3], "blank": 2}));
        assert_eq!(combined(Merge::FileWins), json!({"a": {"b": 1, "c": 1}, "list": [1, 2], "gone": 1}));
        assert_eq!(combined(Merge::InlineAlone), inline);
    }
}
