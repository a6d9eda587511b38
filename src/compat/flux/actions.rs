//! How a HelmRelease installs, upgrades, tests, rolls back and uninstalls. A Sync has one set of settings for all.

use crate::api::sync::SyncSpec;
use crate::compat::converted::{RETRIED, span};
use crate::compat::settings::Settings;
use serde_json::Value;

pub fn read(flux: &mut Settings, spec: &mut SyncSpec) {
    spec.create_namespace = flux.flag("install.createNamespace").unwrap_or(false);
    timeout(flux, spec);
    wait(flux, spec);
    remediation(flux, spec);
    tests(flux, spec);
    crds(flux);
    uninstall(flux, spec);
    for action in ["install", "upgrade", "rollback", "uninstall"] {
        flux.refuse_if_on(&format!("{action}.disableHooks"), "a chart's hooks always run; turn them off in its values");
    }
    for action in ["install", "upgrade"] {
        let at = |field: &str| format!("{action}.{field}");
        flux.refuse_if_on(&at("disableOpenAPIValidation"), "an object with an unknown field is refused");
        flux.refuse_if_on(&at("disableSchemaValidation"), "values are always checked against the chart's schema");
        let taking = "adopt takes the chart's objects from any owner; check those that `espalier diff` names";
        flux.refuse_if_on(&at("disableTakeOwnership"), taking);
    }
    for action in ["upgrade", "rollback"] {
        let at = |field: &str| format!("{action}.{field}");
        flux.waive_if_on(&at("force"), "a Sync never replaces an object, as Flux does under client-side apply");
        flux.waive_if_on(&at("cleanupOnFail"), "what a failed release made is pruned by the next that succeeds");
        flux.choice(&at("serverSideApply"), &["enabled", "disabled", "auto"]);
    }
    flux.refuse_if_on("upgrade.preserveValues", "earlier values are not kept; add what `helm get values` prints");
    flux.accept("upgrade.chartNameChangeStrategy", "InPlaceUpdate");
    flux.waive("upgrade.chartNameChangeStrategy", "a chart of another name is rolled out as an upgrade");
    flux.waive_if_on("rollback.recreate", "Pods restart only where their template changes");
    flux.waive("maxHistory", "the length of the history is fixed");
    // These change how Helm works, and not what it leaves in the cluster.
    ["install.replace", "install.serverSideApply", "persistentClient"].iter().for_each(|path| _ = flux.flag(path));
}

/// The longest that any action may take, so that nothing times out which Flux would wait for.
fn timeout(flux: &mut Settings, spec: &mut SyncSpec) {
    let [usual, install, upgrade, rollback] =
        ["timeout", "install.timeout", "upgrade.timeout", "rollback.timeout"].map(|path| flux.take(path, span));
    let default = spec.timeout();
    let longest = [install.or(usual), upgrade.or(usual), rollback].into_iter().flatten().max_by_key(|it| it.0);
    let is_default_used = install.or(usual).is_none() || upgrade.or(usual).is_none();
    spec.timeout = longest.filter(|longest| longest.0 > default || !is_default_used);
}

/// What exists is upgraded far more often than it is installed, so the upgrade's setting decides.
fn wait(flux: &mut Settings, spec: &mut SyncSpec) {
    spec.wait = !flux.flag("upgrade.disableWait").unwrap_or(false);
    if flux.flag("install.disableWait").unwrap_or(false) == spec.wait {
        flux.remark("install.disableWait", "an install waits or not as an upgrade does");
    }
    flux.accept("rollback.disableWait", !spec.wait);
    flux.waive_if_on("rollback.disableWait", "a rollback waits or not as an upgrade does");
    flux.waive("waitStrategy", "health is judged by espalier's own rules");
}

fn remediation(flux: &mut Settings, spec: &mut SyncSpec) {
    let [_, upgrade] = ["install", "upgrade"].map(|action| {
        flux.waive(&format!("{action}.strategy.retryInterval"), RETRIED);
        flux.choice(&format!("{action}.strategy.name"), &["RemediateOnFailure", "RetryOnFailure"])
    });
    flux.accept("install.remediation.retries", 0);
    flux.waive("install.remediation.retries", RETRIED);
    flux.waive_if_on("install.remediation.remediateLastFailure", "a failed install is never uninstalled");

    let retries = flux.take("upgrade.remediation.retries", Value::as_i64).unwrap_or(0);
    // With endless retries no failure is the last, so each is remediated.
    let remediates = flux.flag("upgrade.remediation.remediateLastFailure").unwrap_or(retries > 0) || retries < 0;
    let strategy = flux.choice("upgrade.remediation.strategy", &["rollback", "uninstall"]);
    if remediates && upgrade != Some("RetryOnFailure") {
        spec.rollback_on_failure = spec.wait;
        if !spec.wait {
            flux.block("upgrade.remediation", "rollbackOnFailure would wait for health, so it is left off");
        } else if strategy == Some("uninstall") {
            flux.block("upgrade.remediation.strategy", "a failed upgrade is rolled back, and never uninstalled");
        }
    }
    if retries != 0 {
        let once = "an upgrade that was rolled back is tried again only after a change, or `espalier reconcile`";
        flux.remark("upgrade.remediation.retries", if spec.rollback_on_failure { once } else { RETRIED });
    }
    for action in ["install", "upgrade", "rollback"] {
        let path = format!("{action}.disableWaitForJobs");
        if flux.flag(&path) == Some(true) && spec.wait {
            // A Job that Flux never looked at could now undo an upgrade.
            let note = if action == "upgrade" && spec.rollback_on_failure { Settings::block } else { Settings::remark };
            note(flux, &path, "wait covers Jobs too");
        }
    }
}

fn tests(flux: &mut Settings, spec: &SyncSpec) {
    let is_enabled = flux.flag("test.enable").unwrap_or(false);
    let ignores_failures = flux.flag("test.ignoreFailures").unwrap_or(false);
    let ignores_failures = flux.flag("upgrade.remediation.ignoreTestFailures").unwrap_or(ignores_failures);
    ["install.remediation.ignoreTestFailures", "test.timeout", "test.filters"].iter().for_each(|it| flux.discard(it));
    if is_enabled && spec.rollback_on_failure && !ignores_failures {
        flux.block("test.enable", "a chart's tests never run, so an upgrade that would fail them stays");
    } else if is_enabled {
        flux.remark("test.enable", "a chart's tests never run");
    }
}

fn crds(flux: &mut Settings) {
    const ALWAYS: &str = "a Sync always creates and upgrades the objects in a chart's crds/";
    flux.choice("install.crds", &["Create", "CreateReplace"]);
    flux.refuse("install.crds", ALWAYS);
    flux.refuse_if_on("install.skipCRDs", ALWAYS);
    if !flux.has("upgrade.crds") {
        flux.remark("upgrade.crds", "Flux leaves a chart's crds/ as they were installed, but a Sync upgrades them");
    }
    flux.accept("upgrade.crds", "CreateReplace");
    flux.refuse("upgrade.crds", ALWAYS);
}

fn uninstall(flux: &mut Settings, spec: &mut SyncSpec) {
    const PROPAGATION: &str = "uninstall.deletionPropagation";
    if flux.choice(PROPAGATION, &["background", "foreground", "orphan"]) == Some("orphan") {
        spec.keep_objects = Some(true);
        flux.remark(PROPAGATION, "became keepObjects, which keeps the chart's objects as well as their Pods");
    }
    flux.waive_if_on("uninstall.keepHistory", "the history goes with the Sync");
    flux.waive_if_on("uninstall.disableWait", "deleting a Sync waits for its objects");
    flux.waive("uninstall.timeout", "the Sync's timeout covers its deletion too");
}
