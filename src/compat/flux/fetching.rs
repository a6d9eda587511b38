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
    source.about_access(|it| it.refuse("proxySecretRef", "remove it, and set https_proxy for the agent"));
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
    let login = source.text("secretRef.name");
    let tls = source.text("certSecretRef.name");
    if login.zip(tls).is_some_and(|(login, tls)| login != tls) {
        let advice = "a Sync has one Secret for a source; copy these keys into that of secretRef, and remove it";
        source.about_access(|it| it.block("certSecretRef", advice));
    }
    let path = if login.is_some() { "secretRef" } else { "certSecretRef" };
    Some(secret(source, path, (&source.found.id.namespace, login.or(tls)?), sync_namespace))
}

/// The Secret that the setting at `path` names. Only a child can read one of another namespace.
pub fn secret(settings: &mut Settings, path: &str, (namespace, name): (&str, &str), sync_namespace: &str) -> KeysRef {
    if namespace != sync_namespace && !settings.is_run {
        settings.block(path, &format!("a Sync reads Secrets of its own namespace, so copy them to {sync_namespace}"));
    }
    in_namespace(namespace, name, sync_namespace)
}

pub fn in_namespace(namespace: &str, name: &str, sync_namespace: &str) -> KeysRef {
    let mut keys = in_secret(name);
    keys.secret_ref.iter_mut().for_each(|it| it.namespace = (namespace != sync_namespace).then(|| namespace.into()));
    keys
}
