//! Alerts and their Providers as `notify`. They change no object, so one that does not fit is passed over.

use super::fetching::in_namespace;
use crate::api::sync::{CommitStatus, Forge, Notify, SyncSpec, Webhook, WebhookFormat};
use crate::compat::settings::Found;
use serde_json::Value;
use url::Url;

/// Adds the receivers of the Alerts that watch `document`, and returns the Alerts and Providers that went into them.
pub fn read<'a>(document: &Found, all: &'a [Found], is_run: bool, spec: &mut SyncSpec) -> Vec<&'a Found> {
    let in_force = |kind| {
        let is_of_kind = move |it: &&Found| it.id.is("notification.toolkit.fluxcd.io", kind);
        all.iter().filter(is_of_kind).filter(|it| it.body["spec"]["suspend"] != true)
    };
    // Only a child can read a Secret of another namespace.
    let is_in_reach = |alert: &&Found| is_run || alert.id.namespace == document.id.namespace;
    let mut used = Vec::new();
    for alert in in_force("Alert").filter(is_in_reach).filter(|alert| watches(alert, document)) {
        let name = &alert.body["spec"]["providerRef"]["name"];
        let provider = in_force("Provider").find(|it| it.id.namespace == alert.id.namespace && *name == it.id.name);
        let Some((provider, receiver)) = provider.and_then(|it| Some((it, receiver(it, document, spec, is_run)?)))
        else {
            continue;
        };
        used.extend([alert, provider]);
        if !spec.notify.contains(&receiver) {
            spec.notify.push(receiver);
        }
    }
    used
}

fn watches(alert: &Found, document: &Found) -> bool {
    let id = &document.id;
    alert.body["spec"]["eventSources"].as_array().into_iter().flatten().any(|source| {
        let mut labels = source["matchLabels"].as_object().into_iter().flatten();
        source["kind"] == id.kind
            && text(&source["namespace"]).unwrap_or(&alert.id.namespace) == id.namespace
            && (source["name"] == "*" || source["name"] == id.name)
            && labels.all(|(key, value)| document.body["metadata"]["labels"][key] == *value)
    })
}

fn receiver(provider: &Found, document: &Found, spec: &SyncSpec, is_run: bool) -> Option<Notify> {
    let settings = &provider.body["spec"];
    let secret = text(&settings["secretRef"]["name"]);
    let secret = secret.map(|name| in_namespace(&provider.id.namespace, name, &document.id.namespace));
    let address = text(&settings["address"]).and_then(|address| Url::parse(address).ok());
    let address = address.filter(|address| matches!(address.scheme(), "https" | "http"));
    let forge = match settings["type"].as_str()? {
        // Slack's bot API takes other messages than its webhooks do.
        "slack" if address.as_ref().is_some_and(|it| it.path().ends_with("chat.postMessage")) => return None,
        kind @ ("slack" | "rocket" | "generic" | "msteams" | "discord" | "alertmanager") => {
            let format = match kind {
                "msteams" => WebhookFormat::Teams,
                "discord" => WebhookFormat::Discord,
                "alertmanager" => WebhookFormat::Alertmanager,
                _ => WebhookFormat::Slack,
            };
            // An address may hold a token, and an import is printed.
            let url = address.filter(|_| is_run).map(String::from);
            let has_address = url.is_some() || secret.is_some();
            let webhook = Webhook { url, url_from: secret.unwrap_or_default(), format };
            return has_address.then_some(Notify { webhook: Some(webhook), commit_status: None });
        }
        "github" => Forge::Github,
        "gitlab" => Forge::Gitlab,
        "gitea" => Forge::Gitea,
        _ => return None,
    };
    let has_commits = spec.source.repo.as_ref().is_some_and(|repo| !repo.starts_with("oci://"));
    let token_from = secret.filter(|_| has_commits && document.is_flux_kustomization())?;
    let repository = address.as_ref().map(|it| it.path().trim_matches('/').trim_end_matches(".git").to_owned());
    let api_url = address.map(|address| match (forge, address.origin().ascii_serialization()) {
        (Forge::Github, site) if site == "https://github.com" => "https://api.github.com".into(),
        (Forge::Github, site) => format!("{site}/api/v3"),
        (Forge::Gitlab, site) => format!("{site}/api/v4"),
        (Forge::Gitea, site) => format!("{site}/api/v1"),
    });
    let status = CommitStatus { provider: forge, token_from, api_url, repository, context: None };
    Some(Notify { webhook: None, commit_status: Some(status) })
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
