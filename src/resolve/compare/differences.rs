//! What differs between a Sync's two sides apart from its objects: its settings, its encrypted values, and who can read those.

use crate::api::helm::UpgradeOn;
use crate::model::error::first_few;
use crate::model::{Digest, Owner, Rendered};
use crate::resolve::tree::Node;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const ACCOUNT_NAMESPACE: &str = "its account's namespace";
const PARENT: &str = "its parent";

/// The settings whose fields are named one by one.
const GROUPS: [&str; 8] = [
    "source",
    "helm",
    "helm.chart",
    "kustomize",
    "substitute",
    "decryption",
    "decryption.credentials",
    "decryption.credentials.secretRef",
];
/// Only these texts are quoted, since an address, a value or a patch may hold a secret.
const QUOTABLE: [&str; 19] = [
    "apply",
    "class",
    "decryption.credentials.secretRef.name",
    "defaultNamespace",
    "helm.chart.name",
    "helm.chart.version",
    "helm.releaseName",
    "interval",
    "kustomize.namespace",
    "maxPrune",
    "mode",
    "schedule",
    "serviceAccountName",
    "source.path",
    "source.ref",
    "source.semver",
    "timeout",
    ACCOUNT_NAMESPACE,
    PARENT,
];

/// A sentence for each setting that differs. The caller masks them, since a variable may have gone into any.
pub fn of_settings(old: &Node, new: &Node) -> Vec<String> {
    let [old, new] = [old, new].map(settings);
    let names: BTreeSet<_> = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let sentence = |name: &String| {
        let quoted = |value: Option<&Value>| match value {
            None => Some("unset".into()),
            Some(value) => (value.is_boolean() || QUOTABLE.contains(&name.as_str())).then(|| value.to_string()),
        };
        match quoted(old.get(name)).zip(quoted(new.get(name))) {
            Some((was, is)) => format!("{name} changes from {was} to {is}"),
            None => format!("{name} changes"),
        }
    };
    names.into_iter().map(sentence).collect()
}

fn settings(node: &Node) -> BTreeMap<String, Value> {
    let Node { sync, declaration, .. } = node;
    let mut all = BTreeMap::new();
    flatten("", json!(sync.spec), &mut all);
    sync.spec.set.iter().for_each(|set| flatten("", json!(**set), &mut all));
    // A tree takes these out of the spec, or hands them down beside it.
    let names = |owners: &[Owner]| owners.iter().map(Owner::to_string).collect::<Value>();
    for (name, more) in
        [("dependsOn", names(&node.depends_on)), ("healthChecks", names(&node.checks)), ("cluster", json!(sync.hops()))]
    {
        if more != json!([]) {
            let own = all.remove(name);
            all.insert(name.into(), json!([own, more]));
        }
    }
    let account = sync.spec.service_account_name.as_ref().map(|_| sync.account_namespace());
    let others = [
        (ACCOUNT_NAMESPACE, json!(account.filter(|namespace| *namespace != sync.home_namespace()))),
        (PARENT, json!(node.parent().map(Owner::to_string))),
        ("its wave", json!([declaration.order, declaration.set.as_ref().map_or(0, |(_, step)| *step)])),
        ("whether its document is kept", declaration.is_kept.into()),
    ];
    all.extend(others.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)));
    all
}

fn flatten(name: &str, value: Value, all: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(fields) if name.is_empty() || GROUPS.contains(&name) && !fields.is_empty() => {
            for (field, value) in fields {
                flatten(format!("{name}.{field}").trim_start_matches('.'), value, all);
            }
        }
        value => _ = all.insert(name.into(), value),
    }
}

/// A sentence for each file or Secret whose encrypted values differ, since a placeholder may show in no object.
/// One that only one side has is left to the objects, if `has_other_objects`.
pub fn of_ciphertext(old: &Rendered, new: &Rendered, has_other_objects: bool) -> Vec<String> {
    let mut changed = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (one, other) in [(old, new), (new, old)] {
        let known: BTreeSet<&Digest> = other.unread.iter().flat_map(|it| it.values.values()).collect();
        for unread in
            one.unread.iter().filter(|it| !has_other_objects || other.unread.iter().any(|of| of.name == it.name))
        {
            for (key, _) in unread.values.iter().filter(|(_, digest)| !known.contains(digest)) {
                changed.entry(&unread.name).or_default().insert(key);
            }
        }
    }
    changed
        .into_iter()
        .map(|(name, keys)| format!("the ciphertext in {name} changes for {}", first_few(keys, 20)))
        .collect()
}

/// A sentence for each change of recipients, which alters no value. Files that change alike share one.
pub fn of_recipients(old: &Rendered, new: &Rendered) -> Vec<String> {
    let [old, new] = [old, new].map(recipients);
    let mut files = BTreeMap::<String, Vec<&str>>::new();
    for (file, is) in &new {
        let Some(was) = old.get(file).filter(|was| *was != is) else { continue };
        let [added, removed] = [is.difference(was), was.difference(is)].map(|keys| first_few(keys, 10));
        let added = (!added.is_empty()).then(|| format!("adds {added}"));
        let removed = (!removed.is_empty()).then(|| format!("removes {removed}; check that the agent has another key"));
        files.entry(added.into_iter().chain(removed).collect::<Vec<_>>().join(", and ")).or_default().push(file);
    }
    files
        .into_iter()
        .map(|(change, files)| format!("the recipients of {} change: this {change}", first_few(files, 20)))
        .collect()
}

/// A sentence on the encrypted files that the change leaves in a Sync with no `decryption`. Placeholders hide that.
pub fn of_lost_decryption(old: Option<(&Node, &Rendered)>, (new, after): (&Node, &Rendered)) -> Option<String> {
    let decrypts = |node: &Node| node.sync.spec.decryption.is_some();
    let (why, known) = match old {
        _ if decrypts(new) => return None,
        Some((old, _)) if decrypts(old) => ("removed", BTreeMap::new()),
        // The agent may be given keys for a root that the command was not.
        _ if new.parent().is_none() => return None,
        _ => ("not set", old.map(|(_, before)| recipients(before)).unwrap_or_default()),
    };
    let files = first_few(recipients(after).into_keys().filter(|file| !known.contains_key(file)), 20);
    (!files.is_empty()).then(|| format!("decryption is {why}, so the agent cannot read the encrypted {files}"))
}

/// A warning if a chart renders otherwise now, and yet no pass would upgrade it.
pub fn of_waiting_chart(old: &Rendered, (new, after): (&Node, &Rendered)) -> Option<String> {
    new.sync.spec.helm.as_ref().filter(|helm| helm.upgrade_on == UpgradeOn::Version)?;
    let mut releases = old.charts.iter().zip(&after.charts).map(|(was, is)| (&was.release, &is.release));
    releases.any(|(was, is)| was.inputs == is.inputs && was.output != is.output).then(|| {
        "its chart has the same version and values, so changes to the chart's files wait for the next upgrade; \
         raise the version in Chart.yaml to apply them"
            .into()
    })
}

fn recipients(rendered: &Rendered) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for file in &rendered.encrypted {
        all.entry(file.name.as_str()).or_default().extend(file.recipients.iter().map(String::as_str));
    }
    all
}
