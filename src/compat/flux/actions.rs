//! How a HelmRelease installs, upgrades, tests, rolls back and uninstalls. A Sync has one set of settings for all.

use crate::api::helm::HelmAction::{Delete, Install, Rollback, Upgrade};
use crate::api::helm::{Crds, Helm};
use crate::api::sync::SyncSpec;
use crate::compat::converted::{RETRIED, span};
use crate::compat::settings::Settings;
use serde_json::Value;

pub fn read(flux: &mut Settings, spec: &mut SyncSpec, helm: &mut Helm) {
    spec.create_namespace = flux.flag("install.createNamespace").unwrap_or(false);
    timeout(flux, spec);
    wait(flux, spec);
    remediation(flux, spec);
    tests(flux, helm);
    crds(flux, helm);
    uninstall(flux, spec);
    for (name, action) in [("install", Install), ("upgrade", Upgrade), ("rollback", Rollback), ("uninstall", Delete)] {
        helm.skip_hooks.extend((flux.flag(&format!("{name}.disableHooks")) == Some(true)).then_some(action));
    }
    for action in ["install", "upgrade"] {
        let at = |field: &str| format!("{action}.{field}");
        // Values that pass the schema give the same objects whether it is checked or not.
        helm.skip_schema_validation |= flux.flag(&at("disableSchemaValidation")).unwrap_or(false);
        for (field, difference) in [
            ("disableOpenAPIValidation", "an object with an unknown field is refused"),
            ("disableTakeOwnership", "adopt takes the chart's objects from any owner; check those that a diff names"),
        ] {
            if flux.flag(&at(field)) == Some(true) {
                flux.block_import(&at(field), difference);
            }
        }
    }
    for action in ["upgrade", "rollback"] {
        let at = |field: &str| format!("{action}.{field}");
        flux.waive_if_on(&at("force"), "a Sync never replaces an object, as Flux does under client-side apply");
        flux.waive_if_on(&at("cleanupOnFail"), "what a failed release made is pruned by the next that succeeds");
        flux.choice(&at("serverSideApply"), &["enabled", "disabled", "auto"]);
    }
    flux.refuse_if_on(
        "upgrade.preserveValues",
        "earlier values are not kept; add what `helm get values` prints to values, and remove this",
    );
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
            flux.block_import("upgrade.remediation", "rollbackOnFailure would wait for health, so it is left off");
        } else if strategy == Some("uninstall") {
            flux.block_import("upgrade.remediation.strategy", "a failed upgrade is rolled back, and never uninstalled");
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
            note(flux, &path, "the wait covers Jobs too; remove this, or make the Jobs hooks");
        }
    }
}

/// Tests are run where their failure counts.
fn tests(flux: &mut Settings, helm: &mut Helm) {
    let is_enabled = flux.flag("test.enable").unwrap_or(false);
    let usual = flux.flag("test.ignoreFailures").unwrap_or(false);
    let ignores_failures =
        ["install", "upgrade"].map(|it| flux.flag(&format!("{it}.remediation.ignoreTestFailures")).unwrap_or(usual));
    helm.run_tests = is_enabled && ignores_failures != [true; 2];
    if helm.run_tests {
        flux.refuse("test.filters", "a chart's tests run all or none; remove it, or turn tests off in the values");
        flux.waive("test.timeout", "the Sync's timeout covers the tests too");
        if ignores_failures.contains(&true) {
            flux.block_import("test.enable", "a failed test fails an install and an upgrade alike");
        }
    } else if is_enabled {
        flux.remark("test.enable", "tests whose failure is ignored are not run");
    }
    ["test.timeout", "test.filters"].iter().for_each(|it| flux.discard(it));
}

fn crds(flux: &mut Settings, helm: &mut Helm) {
    let [install, upgrade] = ["install.crds", "upgrade.crds"].map(|path| {
        flux.take(path, |policy| match policy.as_str()? {
            "Skip" => Some(Crds::Skip),
            "Create" => Some(Crds::Create),
            "CreateReplace" => Some(Crds::Upgrade),
            _ => None,
        })
    });
    // helm-controller no longer reads it.
    flux.flag("install.skipCRDs");
    // helm-controller's code creates missing ones in an upgrade too, although its manual says that it skips them.
    helm.crds = upgrade.unwrap_or(Crds::Create);
    helm.crds_on_install = Some(install.unwrap_or(Crds::Create)).filter(|it| *it != helm.crds);
}

fn uninstall(flux: &mut Settings, spec: &mut SyncSpec) {
    const PROPAGATION: &str = "uninstall.deletionPropagation";
    if flux.choice(PROPAGATION, &["background", "foreground", "orphan"]) == Some("orphan") {
        spec.keep_objects = Some(true);
        match flux.is_run {
            true => flux.block(PROPAGATION, "a deleted object takes its Pods along; use helm.sh/resource-policy: keep"),
            false => flux.remark(PROPAGATION, "became keepObjects, which keeps the objects as well as their Pods"),
        }
    }
    flux.waive_if_on("uninstall.keepHistory", "the history goes with the Sync");
    flux.waive_if_on("uninstall.disableWait", "deleting a Sync waits for its objects");
    flux.waive("uninstall.timeout", "the Sync's timeout covers its deletion too");
}
