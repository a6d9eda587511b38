//! What Flux's sources share: how often they are polled, and who logs in to them.

use crate::api::sync::{KeysRef, SyncSpec};
use crate::compat::converted::{in_secret, span};
use crate::compat::settings::Settings;

pub fn polling(source: &mut Settings, spec: &mut SyncSpec) {
    shorten_interval(source, "interval", spec);
    suspension(source, spec);
    // 60s is the default that the API server fills in.
    source.choice("timeout", &["60s", "1m0s"]);
    source.waive("timeout", "the Sync's timeout covers fetching too");
    source.refuse("proxySecretRef", "set https_proxy for the agent");
}

/// A suspended source brings no new revision, and only a suspended Sync does the same.
pub fn suspension(source: &mut Settings, spec: &mut SyncSpec) {
    if source.flag("suspend") == Some(true) {
        spec.suspend = true;
        source.remark("suspend", "the Sync is suspended too, and adopts nothing until you remove its suspend");
    }
}

/// A Sync has one interval. With the shortest, it notices nothing later than Flux did.
pub fn shorten_interval(settings: &mut Settings, path: &str, spec: &mut SyncSpec) {
    spec.interval = spec.interval.into_iter().chain(settings.take(path, span)).min_by_key(|interval| interval.0);
}

/// The Secret of an OCIRepository or HelmRepository. Flux has one for the login and one for TLS.
pub fn credentials(source: &mut Settings, sync_namespace: &str) -> Option<KeysRef> {
    let (login, tls) = (source.text("secretRef.name"), source.text("certSecretRef.name"));
    if login.zip(tls).is_some_and(|(login, tls)| login != tls) {
        source.block("certSecretRef", "a Sync has one Secret for a source; copy these keys into that of secretRef");
    }
    let name = login.or(tls)?;
    let path = if login.is_some() { "secretRef" } else { "certSecretRef" };
    check_namespace(source, path, &source.found.id.namespace, sync_namespace);
    Some(in_secret(name))
}

pub fn check_namespace(settings: &mut Settings, path: &str, secret_namespace: &str, sync_namespace: &str) {
    if secret_namespace != sync_namespace {
        settings.block(path, &format!("a Sync reads Secrets of its own namespace, so copy them to {sync_namespace}"));
    }
}
