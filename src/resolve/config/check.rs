//! Validation of a Sync beyond what its types enforce.

use super::error::{Checked, each, require};
use super::{FieldError, invalid, set};
use crate::api::kustomize::{CommonMetadata, Kustomize, Patch};
use crate::api::promotion::{PromoteAfter, Upstream};
use crate::api::sync::{
    ClusterRef, Deployer, Helm, IgnoreFields, KeysRef, Notify, Substitute, Sync, SyncSpec, ValuesFrom,
};
use crate::compat::overrides::at_revision;
use crate::health::HealthChecker;
use crate::model::owner::{FIELD_MANAGER, UPDATE_MANAGER};
use crate::model::schedule::{Schedule, Windows};
use crate::model::{SyncError, yaml};
use crate::plan::chart::assignment;
use crate::resolve::several;
use crate::source;

const MAX_OTHER_SOURCES: usize = 32;

const NAME_RULE: &str = "lower-case letters, digits, - and ., with a letter or digit at each end (at most 253)";
const NAMESPACE_RULE: &str = "lower-case letters, digits and -, with a letter or digit at each end (at most 63)";
const LABEL_RULE: &str = "letters, digits, -, _ and ., with a letter or digit at each end (at most 63)";

/// Everything that can be checked without a cluster or a repository.
pub fn validate(sync: &Sync) -> Result<(), SyncError> {
    Ok(self::sync(sync)?)
}

pub fn validate_name(name: &str) -> Result<String, SyncError> {
    is_name(name).then(|| name.into()).ok_or_else(|| invalid(format!("a name is made of {NAME_RULE}")))
}

pub fn validate_namespace(name: &str) -> Result<String, SyncError> {
    is_namespace(name).then(|| name.into()).ok_or_else(|| invalid(format!("a namespace is made of {NAMESPACE_RULE}")))
}

pub(super) fn sync(sync: &Sync) -> Checked {
    let spec = &sync.spec;
    name("metadata.name", &sync.name)?;
    namespace("metadata.namespace", &sync.namespace)?;
    if let Some(helm) = spec.helm.as_ref().filter(|_| spec.only_chart().is_some()) {
        let is_elsewhere = |file: &String| file.starts_with('$');
        let complaint = "read from the source, and the Sync has none; name a file of the chart as $chart/PATH";
        require("spec.helm.valuesFiles", helm.values_files.iter().all(is_elsewhere), &format!("are {complaint}"))?;
        require("spec.helm.parameters", helm.files().all(is_elsewhere), &format!("have a file that is {complaint}"))?;
    } else {
        source::validate(&spec.source).map_err(|problem| FieldError::in_words("spec.source", problem.message))?;
    }
    for (field, pattern) in [("include", &spec.source.include), ("exclude", &spec.source.exclude)] {
        let is_read = pattern.is_none() || spec.source.read_as == Some(Deployer::ArgoCd);
        require(&format!("spec.source.{field}"), is_read, "needs readAs: argocd; otherwise use source.ignore")?;
    }
    spec.source.credentials.iter().try_for_each(|it| keys("spec.source.credentials", it))?;
    spec.source.verify.iter().try_for_each(|it| keys("spec.source.verify.allowedSigners", &it.allowed_signers))?;
    spec.decryption.iter().flat_map(|it| &it.credentials).try_for_each(|it| keys("spec.decryption.credentials", it))?;
    spec.default_namespace.iter().try_for_each(|it| namespace("spec.defaultNamespace", it))?;
    if let Some(metadata) = &spec.namespace_metadata {
        require("spec.namespaceMetadata", spec.create_namespace, "needs createNamespace: true")?;
        common_metadata("spec.namespaceMetadata", metadata)?;
        let is_foreign = metadata.annotations.keys().all(|key| !key.starts_with("espalier.dev/"));
        require(
            "spec.namespaceMetadata.annotations",
            is_foreign,
            "has a key of espalier's own; choose another prefix",
        )?;
    }
    each("spec.healthChecks", &spec.health_checks, |field, check| {
        require(&format!("{field}.group"), !check.group.contains('/'), "must be an API group without a version")?;
        require(&format!("{field}.kind"), !check.kind.is_empty(), "is empty")?;
        let is_named = !matches!(&*check.name, "" | "." | "..") && !check.name.contains(['/', '%']);
        require(&format!("{field}.name"), is_named, "must be the name of an object")?;
        check.namespace.iter().try_for_each(|it| namespace(&format!("{field}.namespace"), it))
    })?;
    spec.service_account_name.iter().try_for_each(|it| name("spec.serviceAccountName", it))?;
    spec.cluster.iter().try_for_each(|it| cluster("spec.cluster", it))?;
    spec.promote_after.iter().try_for_each(|it| gate(sync, it))?;
    spec.set.iter().try_for_each(|it| set::check(it))?;
    spec.inject_labels.iter().try_for_each(|(key, value)| label("spec.injectLabels", key, value))?;
    each("spec.equivalences", &spec.equivalences, |field, kinds| {
        require(field, kinds.iter().all(|kind| !kind.kind.is_empty()), "has an empty kind")
    })?;
    each("spec.ignoreFields", &spec.ignore_fields, ignored)?;
    timing(spec)?;
    each("spec.dependsOn", &spec.depends_on, |field, other| {
        name(&format!("{field}.name"), &other.name)?;
        other.namespace.iter().try_for_each(|it| namespace(&format!("{field}.namespace"), it))
    })?;
    let is_independent = sync.dependencies().all(|other| other.owner != sync.owner());
    require("spec.dependsOn", is_independent, &format!("forms a cycle: {} waits for itself", sync.name))?;
    if !spec.health_rules.is_empty() {
        HealthChecker::new(&spec.health_rules).map_err(|problem| FieldError::caused("spec.healthRules", problem))?;
    }
    spec.helm.iter().try_for_each(helm)?;
    spec.kustomize.iter().try_for_each(kustomize)?;
    spec.substitute.iter().try_for_each(substitute)?;
    let has_commits = !spec.source.is_absent() && !spec.source.repo.as_deref().is_some_and(source::is_artifact);
    each("spec.notify", &spec.notify, |field, it| {
        require(&format!("{field}.commitStatus"), has_commits || it.commit_status.is_none(), "needs a Git source")?;
        receiver(field, it)
    })?;
    other_sources(sync)
}

fn cluster(field: &str, cluster: &ClusterRef) -> Checked {
    let has_context = cluster.context.as_ref().is_some_and(|context| !context.is_empty());
    one_of(field, ("context", has_context), ("secretRef", cluster.secret_ref.is_some()))?;
    require(&format!("{field}.key"), cluster.key.is_none() || !has_context, "is a key of secretRef; remove it")?;
    cluster.secret_ref.iter().try_for_each(|it| name(&format!("{field}.secretRef.name"), &it.name))
}

fn gate(sync: &Sync, gate: &PromoteAfter) -> Checked {
    let at = "spec.promoteAfter";
    require(at, gate.approve || !gate.syncs.is_empty(), "needs syncs, or approve: true")?;
    require(&format!("{at}.soak"), gate.soak.is_none() || !gate.syncs.is_empty(), "needs syncs to soak in")?;
    let is_root = sync.spec.expand && sync.spec.member.is_none();
    require(at, !is_root, "would not hold back the children of a Sync with expand; put it on those")?;
    each(&format!("{at}.syncs"), &gate.syncs, |field, other| {
        name(&format!("{field}.name"), &other.name)?;
        other.namespace.iter().try_for_each(|it| namespace(&format!("{field}.namespace"), it))?;
        other.cluster.iter().try_for_each(|it| cluster(&format!("{field}.cluster"), it))
    })?;
    let is_elsewhere = |it: &Upstream| it.cluster.is_some() && it.cluster != sync.spec.cluster;
    let is_independent = sync.upstreams().all(|(owner, it)| owner != sync.owner() || is_elsewhere(it));
    require(at, is_independent, "names this very Sync; for one of the same name, give its cluster")
}

fn other_sources(sync: &Sync) -> Checked {
    let others = &sync.spec.other_sources;
    require(
        "spec.otherSources",
        others.len() <= MAX_OTHER_SOURCES,
        &format!("has more than {MAX_OTHER_SOURCES} entries"),
    )?;
    each("spec.notify", &sync.spec.notify, |field, it| {
        let complaint = "needs one commit, and a Sync with otherSources has several";
        require(&format!("{field}.commitStatus"), others.is_empty() || it.commit_status.is_none(), complaint)
    })?;
    for (n, (other, alone)) in others.iter().zip(several::others(sync)).enumerate() {
        let place = format!("spec.otherSources[{n}]");
        let at = |name: &str| format!("{place}.{name}");
        self::sync(&alone).map_err(|fault| fault.below(&place))?;
        let has_chart = other.helm.as_ref().is_some_and(|helm| helm.chart.is_some());
        let complaint = "cannot be beside helm.chart; make it a source of its own, with a name and filesOnly";
        require(&at("source"), !has_chart || other.source.is_absent(), complaint)?;
        let only_lends = other.name.is_some() && other.helm.is_none() && other.kustomize.is_none();
        require(&at("filesOnly"), !other.files_only || only_lends, "needs a name, and neither helm nor kustomize")?;
        let Some(name) = &other.name else { continue };
        let is_word = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        require(&at("name"), is_word && name != "chart", "must be made of letters, digits, - and _, and not be chart")?;
        require(&at("name"), !has_chart, "is for a source that has files, and a chart has none")?;
        require(&at("name"), others[..n].iter().all(|it| it.name != other.name), "is taken by an earlier source")?;
    }
    Ok(())
}

fn timing(spec: &SyncSpec) -> Checked {
    if let Some(line) = &spec.schedule {
        require("spec.schedule", spec.interval.is_none(), "takes the place of spec.interval; keep one")?;
        Schedule::parse(line, None).map_err(|problem| FieldError::caused("spec.schedule", problem))?;
    }
    each("spec.windows", &spec.windows, |field, window| {
        Windows::new(std::slice::from_ref(window)).map(drop).map_err(|problem| FieldError::caused(field, problem))
    })
}

fn label(field: &str, key: &str, value: &str) -> Checked {
    let field = format!("{field}.{key}");
    let (prefix, word) = key.split_once('/').map_or((None, key), |(prefix, word)| (Some(prefix), word));
    let is_key = prefix.is_none_or(is_name) && is_label_word(word);
    require(&field, is_key, &format!("is not a label's key: after any prefix/ come {LABEL_RULE}"))?;
    require(&field, prefix != Some("espalier.dev"), "is espalier's own; choose another prefix")?;
    require(&field, value.is_empty() || is_label_word(value), &format!("must be made of {LABEL_RULE}"))
}

fn ignored(field: &str, rule: &IgnoreFields) -> Checked {
    const IDENTITY: [&str; 5] = ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"];
    let is_empty = rule.paths.is_empty() && rule.managers.is_empty();
    require(field, !is_empty, "needs paths, such as /spec/replicas, or managers")?;
    each(&format!("{field}.managers"), &rule.managers, |field, manager| {
        require(field, !manager.is_empty(), "is empty")?;
        let is_own = [FIELD_MANAGER, UPDATE_MANAGER].contains(&manager.as_str());
        require(field, !is_own, "is espalier itself; to never update an object, use espalier.dev/mode: create-only")
    })?;
    each(&format!("{field}.paths"), &rule.paths, |field, path| {
        let is_escaped = path.split('~').skip(1).all(|after| after.starts_with(['0', '1']));
        let is_pointer = path.starts_with('/') && !path.ends_with('/') && is_escaped;
        require(field, is_pointer, "must be a JSON pointer such as /spec/replicas, with ~1 for a / inside a key")?;
        require(field, !IDENTITY.contains(&path.as_str()), "identifies the object, so it cannot be ignored")
    })
}

fn helm(helm: &Helm) -> Checked {
    if let Some(release) = &helm.release_name {
        name("spec.helm.releaseName", release)?;
        require("spec.helm.releaseName", release.len() <= 53, "is longer than the 53 characters that Helm allows")?;
    }
    if let Some(chart) = &helm.chart {
        let is_url = ["https://", "http://", "oci://"].iter().any(|scheme| chart.repo.starts_with(scheme));
        require("spec.helm.chart.repo", is_url, "must start with https://, http:// or oci://")?;
        require("spec.helm.chart.name", !chart.name.is_empty(), "is empty")?;
        require("spec.helm.chart.version", !chart.version.is_empty(), "is empty")?;
        let is_in_registry = source::is_artifact(&chart.repo);
        let is_digest = chart.version.contains("sha256:");
        require("spec.helm.chart.version", is_in_registry || !is_digest, "may be a digest only for an oci:// repo")?;
        require("spec.helm.chart.verify", is_in_registry || chart.verify.is_none(), "needs an oci:// repo")?;
        chart.verify.iter().try_for_each(|it| keys("spec.helm.chart.verify.allowedSigners", &it.allowed_signers))?;
        chart.credentials.iter().try_for_each(|it| keys("spec.helm.chart.credentials", it))?;
    }
    each("spec.helm.valuesFiles", &helm.values_files, |field, file| require(field, !file.is_empty(), "is empty"))?;
    helm.namespace.iter().try_for_each(|it| namespace("spec.helm.namespace", it))?;
    helm.storage_namespace.iter().try_for_each(|it| namespace("spec.helm.storageNamespace", it))?;
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let is_suffix = helm.version_suffix.iter().flat_map(|it| it.split('.')).all(is_word);
    require("spec.helm.versionSuffix", is_suffix, "must be made of letters, digits and -, with single dots between")?;
    let is_version = |it: &String| it.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
    require("spec.helm.kubeVersion", helm.kube_version.iter().all(is_version), "must be a version, such as 1.33.0")?;
    each("spec.helm.apiVersions", &helm.api_versions, |field, api| require(field, !api.is_empty(), "is empty"))?;
    let path = |field: String, path: &str| {
        assignment::path(path).map(drop).map_err(|why| FieldError::new(&field, format!("cannot be set: {why}")))
    };
    each("spec.helm.parameters", &helm.parameters, |field, parameter| {
        path(format!("{field}.name"), &parameter.name)?;
        let has_one = parameter.file.as_ref().is_none_or(|file| !file.is_empty() && parameter.value.is_empty());
        require(&format!("{field}.file"), has_one, "must name a file, in place of value")
    })?;
    each("spec.helm.valuesFrom", &helm.values_from, |field, from| {
        from.target_path.iter().try_for_each(|it| path(format!("{field}.targetPath"), it))?;
        require(&format!("{field}.literal"), !from.literal || from.target_path.is_some(), "needs a targetPath")?;
        values_from(field, from)
    })
}

fn kustomize(overlay: &Kustomize) -> Checked {
    let at = |name: &str| format!("spec.kustomize.{name}");
    overlay.namespace.iter().filter(|it| !it.is_empty()).try_for_each(|it| namespace(&at("namespace"), it))?;
    for (name, text) in [("namePrefix", &overlay.name_prefix), ("nameSuffix", &overlay.name_suffix)] {
        let fits = |text: &String| !text.contains(|c: char| c.is_whitespace() || c.is_control() || "/%".contains(c));
        require(&at(name), text.iter().all(fits), "cannot be part of a name; leave out spaces, / and %")?;
    }
    each(&at("patches"), &overlay.patches, patch)?;
    each(&at("components"), &overlay.components, |field, path| {
        let is_remote = path.contains("://") || path.starts_with("git@") || path.starts_with("github.com/");
        let is_relative = !path.is_empty() && !path.starts_with('/') && !is_remote;
        require(field, is_relative, "must be a folder of the source, relative to its path")
    })?;
    each(&at("images"), &overlay.images, |field, image| {
        require(&format!("{field}.name"), !image.name.is_empty(), "is empty")
    })?;
    each(&at("replicas"), &overlay.replicas, |field, it| {
        require(&format!("{field}.name"), !it.name.is_empty(), "is empty")
    })?;
    overlay
        .common_labels
        .iter()
        .try_for_each(|(key, value)| label(&at("commonLabels"), key, &at_revision(value, "0")))?;
    overlay.common_annotations.keys().try_for_each(|key| annotation(&at("commonAnnotations"), key))?;
    overlay.common_metadata.iter().try_for_each(|it| common_metadata(&at("commonMetadata"), it))
}

fn common_metadata(field: &str, common: &CommonMetadata) -> Checked {
    common.labels.iter().try_for_each(|(key, value)| label(&format!("{field}.labels"), key, value))?;
    common.annotations.keys().try_for_each(|key| annotation(&format!("{field}.annotations"), key))
}

fn annotation(field: &str, key: &str) -> Checked {
    let (prefix, word) = key.split_once('/').map_or((None, key), |(prefix, word)| (Some(prefix), word));
    let is_key = prefix.is_none_or(|prefix| is_name(&prefix.to_ascii_lowercase())) && is_label_word(word);
    require(
        &format!("{field}.{key}"),
        is_key,
        &format!("is not an annotation's key: after any prefix/ come {LABEL_RULE}"),
    )
}

/// Never quotes the patch, which may hold a Secret's values.
fn patch(field: &str, patch: &Patch) -> Checked {
    if let Some(file) = &patch.file {
        return require(
            &format!("{field}.file"),
            !file.is_empty() && patch.patch.is_empty(),
            "must name a file, in place of patch",
        );
    }
    let text = format!("{field}.patch");
    let documents = yaml::values(patch.patch.as_bytes())
        .map_err(|fault| FieldError::new(&text, format!("is not valid YAML or JSON, at its line {}", fault.line)))?;
    let is_patch = !documents.is_empty() && documents.iter().all(|(_, it)| it.is_object() || it.is_array());
    require(&text, is_patch, "must be a part of an object, or a list of JSON patch operations")?;
    let has_target = patch.target.is_some() || documents.iter().all(|(_, it)| it.is_object());
    require(&format!("{field}.target"), has_target, "is missing; a JSON patch needs one, such as {kind: Deployment}")
}

fn substitute(substitute: &Substitute) -> Checked {
    each("spec.substitute.from", &substitute.from, |field, from| {
        require(
            field,
            from.target_path.is_none() && !from.literal,
            "takes no targetPath or literal, which are for Helm",
        )
    })?;
    for name in substitute.vars.keys() {
        let complaint = "is not a variable's name; use letters, digits and _, with no digit first";
        require(&format!("spec.substitute.vars.{name}"), crate::render::is_variable_name(name), complaint)?;
    }
    each("spec.substitute.from", &substitute.from, values_from)
}

fn receiver(field: &str, receiver: &Notify) -> Checked {
    one_of(field, ("webhook", receiver.webhook.is_some()), ("commitStatus", receiver.commit_status.is_some()))?;
    let is_web = |url: &String| url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if let Some(webhook) = &receiver.webhook {
        require(&format!("{field}.webhook.url"), webhook.url.iter().all(is_web), "must be an http(s) URL")?;
        if webhook.url.is_none() || webhook.url_from != KeysRef::default() {
            keys(&format!("{field}.webhook.urlFrom"), &webhook.url_from)?;
        }
    }
    let Some(status) = &receiver.commit_status else { return Ok(()) };
    require(&format!("{field}.commitStatus.apiUrl"), status.api_url.iter().all(is_web), "must be an http(s) URL")?;
    keys(&format!("{field}.commitStatus.tokenFrom"), &status.token_from)
}

fn keys(field: &str, keys: &KeysRef) -> Checked {
    one_of(field, ("dir", keys.dir.is_some()), ("secretRef", keys.secret_ref.is_some()))?;
    require(&format!("{field}.dir"), keys.dir.iter().all(|dir| !dir.as_os_str().is_empty()), "is empty")?;
    keys.secret_ref.iter().try_for_each(|it| name(&format!("{field}.secretRef.name"), &it.name))
}

fn values_from(field: &str, from: &ValuesFrom) -> Checked {
    one_of(field, ("configMapRef", from.config_map_ref.is_some()), ("secretRef", from.secret_ref.is_some()))?;
    from.config_map_ref.iter().try_for_each(|it| name(&format!("{field}.configMapRef.name"), &it.name))?;
    from.secret_ref.iter().try_for_each(|it| name(&format!("{field}.secretRef.name"), &it.name))
}

fn one_of(field: &str, (first, has_first): (&str, bool), (second, has_second): (&str, bool)) -> Checked {
    require(field, has_first != has_second, &format!("needs exactly one of {first} and {second}"))
}

fn name(field: &str, text: &str) -> Checked {
    require(field, is_name(text), &format!("must be made of {NAME_RULE}"))
}

fn namespace(field: &str, text: &str) -> Checked {
    require(field, is_namespace(text), &format!("must be made of {NAMESPACE_RULE}"))
}

fn is_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

fn is_namespace(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, "-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

fn is_word(text: &str, inner: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(|c| is_edge(c) || inner.contains(c))
}
