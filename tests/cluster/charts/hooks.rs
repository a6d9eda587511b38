//! A chart's hooks.

use super::*;

const REPLACED: &str = "before-hook-creation";

fn account(name: &str) -> Value {
    manifest("v1", "ServiceAccount", name)
}

fn valued(name: &str) -> Value {
    config_map(name, "{{ .Values.value }}")
}

#[test]
fn each_hook_runs_on_its_own_occasion_and_its_object_stays() {
    for both in Beside::each_helm() {
        let w = &both.ours;
        for when in ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "pre-rollback", "post-rollback"] {
            w.repo.write(&format!("templates/{when}.yaml"), hook(valued(when), when, REPLACED));
        }
        let only_if = |test: &str, name: &str| {
            format!(
                "{{{{ if .Release.{test} }}}}\n{}{{{{ end }}}}",
                documents(&[hook(valued(name), "pre-install,pre-upgrade", REPLACED)])
            )
        };
        w.repo
            .write("templates/first.yaml", only_if("IsInstall", "first"))
            .write("templates/later.yaml", only_if("IsUpgrade", "later"));
        w.repo.write("templates/gone.yaml", hook(valued("gone"), "pre-install,post-upgrade", "hook-succeeded"));
        let twofold = hook(valued("twofold"), "pre-upgrade", REPLACED).annotated("argocd.argoproj.io/hook", "Skip");
        w.repo.write("templates/twofold.yaml", twofold);
        for value in ["one", "two", "three"] {
            w.repo.write("values.yaml", format!("value: {value}\n"));
            both.release();
            assert_at_rest(w);
        }
        w.run(&["rollback", "app", "-n", &w.ns]).ok();
        w.sync(&[]).ok();
        both.helms.tool(&both.helm, &["rollback", "app", "-n", &both.helms.ns]).run().ok();
        both.assert_alike();
        assert_eq!(
            ["app", "first", "later", "post-rollback"].map(|name| w.value(name)),
            ["two", "one", "three", "two"]
        );
        w.run(&["delete", "app", "-n", &w.ns, "--yes"]).ok();
        both.helms.tool(&both.helm, &["uninstall", "app", "-n", &both.helms.ns]).run().ok();
        both.assert_alike();
    }
}

#[test]
fn a_release_that_changes_only_a_hook_runs_it() {
    for both in Beside::each_helm() {
        for value in ["old", "new"] {
            both.ours
                .repo
                .write("templates/step.yaml", hook(config_map("step", value), "pre-install,pre-upgrade", REPLACED));
            both.release();
            assert_eq!(both.ours.value("step"), value);
        }
    }
}

#[test]
fn hooks_share_names_with_each_other_and_with_ordinary_objects() {
    for both in Beside::each_helm() {
        let (w, always) = (&both.ours, "pre-install,pre-upgrade");
        let passing = hook(config_map("app", "hook"), always, "before-hook-creation,hook-succeeded");
        let twin = |value: &str, weight| {
            hook(config_map("twin", value), always, REPLACED).annotated("helm.sh/hook-weight", weight)
        };
        w.repo.write("templates/hooks.yaml", [passing, twin("last {{ .Values.value }}", "2"), twin("first", "1")]);
        w.repo.write("templates/accounts.yaml", [hook(account("helper"), always, "hook-succeeded"), account("other")]);
        w.repo.write("templates/after.yaml", hook(account("helper"), "post-install,post-upgrade", "hook-succeeded"));
        for value in ["one", "two"] {
            w.repo.write("values.yaml", format!("value: {value}\n"));
            both.release();
            assert_eq!([w.value("app"), w.value("twin")], [value.into(), format!("last {value}")]);
            assert_at_rest(w);
        }
        // The object is unchanged this time, and the hook takes its place all the same.
        w.repo.write("templates/more.yaml", config_map("more", "1"));
        both.release();
    }
}

#[test]
fn going_on_with_a_release_does_not_delete_the_object_that_has_a_hooks_name() {
    let w = chart();
    w.repo.write("templates/early.yaml", hook(config_map("app", "hook"), "pre-install", "hook-succeeded"));
    w.commit("templates/seed.yaml", hook(job("seed", "seed"), "post-install", REPLACED));
    w.sync(&["--timeout", "6s"]).failed().says("seed");
    let uid = w.uid("configmaps", "app");
    w.finish_job("seed", true);
    w.sync(&[]).ok();
    assert_eq!(w.uid("configmaps", "app"), uid);
}

#[test]
fn a_post_hook_waits_for_health_only_under_wait_and_only_jobs_and_pods_are_awaited() {
    for flags in [&[][..], &["--wait"]] {
        let w = chart();
        w.repo.write("templates/web.yaml", deployment("web", 1, "web:1").annotated("helm.sh/hook-weight", "-5"));
        w.repo.write("templates/helper.yaml", hook(deployment("helper", 1, "helper:1"), "pre-install", REPLACED));
        w.commit("templates/seed.yaml", hook(job("seed", "seed"), "post-install", REPLACED));
        let mut pass = w.pass("app").args(flags).spawn();
        until("the objects", || w.exists("deployments", "web") && w.exists("configmaps", "app"));
        if !flags.is_empty() {
            holds_for(std::time::Duration::from_millis(700), "the hook to wait", || !w.exists("jobs", "seed"));
            w.roll_out("web", true);
        }
        until("the hook", || w.exists("jobs", "seed"));
        until("status to name the hook", || w.run(&["status", "app", "-n", &w.ns]).text().contains("/seed"));
        w.finish_job("seed", true);
        pass.finish().ok().says("/seed");
    }
}

#[test]
fn hooks_run_by_weight_then_name_then_kind() {
    let w = chart();
    let step = |object, weight| hook(object, "pre-install", REPLACED).annotated("helm.sh/hook-weight", weight);
    let late = step(config_map("a", ""), "10").annotated("argocd.argoproj.io/sync-wave", "-9");
    w.commit(
        "templates/steps.yaml",
        [late, step(config_map("c", ""), "2"), step(service("b"), "2"), step(account("c"), "2")],
    );
    let hooks = w.sync(&[]).ok().objects().into_iter().filter(|object| object["message"] == "PreSync hook");
    let order: Value = hooks.map(|it| json!([it["kind"], it["name"]])).collect();
    assert_eq!(order, json!([["Service", "b"], ["ServiceAccount", "c"], ["ConfigMap", "c"], ["ConfigMap", "a"]]));
}

#[test]
fn a_failed_hook_takes_its_helpers_along_and_the_next_try_has_them_again() {
    let w = chart();
    let helper = hook(account("migrate"), "pre-install", "hook-succeeded");
    let migrate = hook(job("migrate", "migrate"), "pre-install", REPLACED).annotated("helm.sh/resource-policy", "keep");
    w.commit("templates/migrate.yaml", [helper, migrate]);
    let mut failed = None::<String>;
    for succeeds in [false, true] {
        let mut pass = w.pass("app").spawn();
        until("the hook", || w.list("jobs").iter().any(|job| job["metadata"]["uid"].as_str() != failed.as_deref()));
        assert!(w.exists("serviceaccounts", "migrate"));
        w.finish_job("migrate", succeeds);
        pass.finish().exits(i32::from(!succeeds));
        assert_eq!((w.exists("serviceaccounts", "migrate"), w.exists("configmaps", "app")), (false, succeeds));
        failed = Some(w.uid("jobs", "migrate"));
        w.run(&["reconcile", "app", "-n", &w.ns]).ok();
    }
}

#[test]
fn the_first_upgrade_after_an_adoption_replaces_the_hooks_that_helm_left() {
    let w = chart();
    let fixed = valued("fixed").with(json!({"immutable": true}));
    w.repo.write("templates/fixed.yaml", hook(fixed, "pre-install,pre-upgrade", REPLACED));
    w.commit("templates/migrate.yaml", hook(job("migrate", "migrate"), "post-install,pre-upgrade", REPLACED));
    let mut install = w.tool("helm", &["install", "app", "repo", "-n", &w.ns]).spawn();
    until("Helm's hook", || w.exists("jobs", "migrate"));
    w.finish_job("migrate", true);
    install.finish().ok();
    let helms = w.uid("jobs", "migrate");
    w.sync(&["--adopt"]).ok();
    w.commit("values.yaml", "value: two\n");
    let mut pass = w.pass("app").spawn();
    until("the hook", || w.list("jobs").iter().any(|job| job["metadata"]["uid"] != helms));
    w.finish_job("migrate", true);
    pass.finish().ok();
}

#[test]
fn the_fix_for_a_failed_hook_reaches_its_helpers_and_runs_no_other_charts_hook_again() {
    let w = world();
    for name in ["a", "b"] {
        w.repo.write(&format!("{name}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"));
    }
    w.repo.write("a/templates/early.yaml", hook(config_map("a-early", "1"), "pre-install,pre-upgrade", REPLACED));
    let mut early = None;
    for (script, succeeds) in [("broken", false), ("fixed", true)] {
        let helpers = [config_map("b-script", script), job("b-work", script)];
        w.commit("b/templates/work.yaml", helpers.map(|object| hook(object, "pre-install", REPLACED)));
        let mut pass = w.pass("app").spawn();
        until("the hook", || {
            w.list("jobs").iter().any(|job| job["spec"]["template"]["spec"]["containers"][0]["image"] == script)
        });
        assert_eq!(w.value("b-script"), script);
        w.finish_job("b-work", succeeds);
        pass.finish().exits(i32::from(!succeeds));
        assert_eq!(*early.get_or_insert(w.uid("configmaps", "a-early")), w.uid("configmaps", "a-early"));
    }
}
