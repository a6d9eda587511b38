//! A runner with no cache renders only what has changed, and finds what a full pass finds.

use super::*;
use crate::render::only_on_path;
use crate::world;
use std::fs;
use std::path::PathBuf;

/// `RECALL_SEED` tries the steps in another order.
fn seed() -> u64 {
    std::env::var("RECALL_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Counts the runs of kustomize and Helm.
struct Renders(PathBuf);

impl Renders {
    fn new(w: &World) -> Self {
        only_on_path(w, "helm");
        Self(only_on_path(w, "kustomize"))
    }

    fn take(&self) -> usize {
        let runs = fs::read_to_string(&self.0).unwrap_or_default().lines().count();
        fs::write(&self.0, "").unwrap();
        runs
    }
}

fn of_folder(w: &World, name: &str, spec: Value) -> Value {
    w.document(name, json!({"source": {"path": name}}).with(spec))
}

fn overlay(name: &str) -> (String, Value) {
    (format!("{name}/kustomization.yaml"), json!({"resources": ["../base"], "namePrefix": format!("{name}-")}))
}

fn base(w: &World) -> &Repo {
    let objects = [config_map("a", "1"), config_map("b", "1"), deployment("web", 1, "app:1")];
    w.repo.write("base/kustomization.yaml", "resources: [all.yaml]").write("base/all.yaml", objects)
}

fn chart(w: &World) -> &Repo {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: chart}, data: {value: '{{ .Values.value }}'}}";
    let about = "{apiVersion: v2, name: chart, version: 1.0.0}";
    w.repo.write_all([
        ("chart/Chart.yaml", about),
        ("chart/templates/a.yaml", template),
        ("chart/values.yaml", "value: 0"),
    ])
}

fn on_a_fresh_runner(w: &World, arguments: &[&str]) -> Run {
    let cache = scratch();
    w.espalier(arguments).args(["-o", "json"]).env("XDG_CACHE_HOME", cache.path()).run()
}

/// Each Sync's objects and warnings. `as_applied` leaves out what the pass did to each object.
fn findings(run: Run, as_applied: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for sync in run.ok().json()["syncs"].as_array().unwrap() {
        for object in sync["objects"].as_array().unwrap().iter().filter(|it| !as_applied || it["action"] != "prune") {
            let action = if as_applied { "unchanged" } else { object["action"].as_str().unwrap() };
            let Value::Array(facts) = json!([object["kind"], object["name"], object["source"], object["health"]])
            else {
                panic!()
            };
            lines.push(format!("{} {action} {facts:?}", sync["name"]));
        }
        lines.push(format!("{} {} {}", sync["name"], sync["revision"], sync["warnings"]));
    }
    lines.sort();
    lines
}

#[test]
fn whatever_happens_a_pass_leaves_nothing_for_a_full_one() {
    let w = world();
    let renders = Renders::new(&w);
    base(&w).write_all([overlay("prod")]).write("plain/anchor.yaml", config_map("anchor", "${WORD}"));
    chart(&w).commit();
    w.create("configmaps", manifest("v1", "ConfigMap", "words").with(json!({"data": {"WORD": "w"}})));
    let mut labels = json!({});
    let seed = seed();
    let mut steps: Vec<_> = (0..13).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut steps);
    let mut rendered = Vec::new();
    for (number, step) in [12].into_iter().chain(steps).enumerate() {
        let value = &format!("v{number}");
        match step {
            0 => _ = w.commit("base/all.yaml", [config_map("a", value), deployment("web", 1, "app:1")]),
            1 => _ = w.commit("prod/kustomization.yaml", overlay("prod").1.with(json!({"nameSuffix": "-x"}))),
            2 => _ = w.commit("plain/deep/more.yaml", [config_map("more", value), json!({"no": "manifest"})]),
            3 => _ = w.commit(".sourceignore", "deep/"),
            4 => _ = w.commit("chart/values.yaml", format!("value: {value}")),
            5 => _ = w.commit("plain/anchor.yaml", format!("# Moved down.\n{}", config_map("anchor", "${WORD}"))),
            6 => _ = w.edit("configmaps", "words", json!({"data": {"WORD": value}})),
            7 => labels = json!({"team": value}),
            8 => _ = w.edit("configmaps", "chart", json!({"data": {"value": "edited"}})),
            9 => w.delete("configmaps", "anchor"),
            10 => w.roll_out(&w.names("deployments")[0], true),
            11 => _ = w.run(&["reconcile", "chart", "-n", &w.ns, "--upgrade"]).ok(),
            _ => _ = w.commit("README.md", value.as_str()),
        }
        let substitute = json!({"from": [{"configMapRef": {"name": "words"}}]});
        let config = w.config([
            of_folder(&w, "prod", json!({"injectLabels": labels, "maxPrune": "100%"})),
            of_folder(&w, "chart", json!({})),
            of_folder(&w, "plain", json!({"substitute": substitute, "maxPrune": "100%"})),
        ]);
        renders.take();
        let pass = findings(on_a_fresh_runner(&w, &["sync", "--once", "--config", &config]), true);
        rendered.extend((renders.take() > 0 && number > 0).then_some(step));
        let full = findings(on_a_fresh_runner(&w, &["diff", "--config", &config]), false);
        assert_eq!(pass, full, "seed {seed}, step {step}");
    }
    rendered.sort_unstable();
    assert_eq!(rendered, [0, 1, 3, 4, 7, 11], "seed {seed}");
}

/// A file, and its content for a value.
type Input<'a> = (&'a str, &'a dyn Fn(&str) -> String);

#[test]
fn every_input_of_a_kustomization_or_a_chart_is_noticed() {
    let w = world();
    let recipient = w.age_key("keys");
    only_on_path(&w, "sops");
    let renders = Renders::new(&w);
    let seal = |value: &str| {
        let plain = w.write("plain/login.yaml", secret("login", json!({"word": value})));
        w.tool("sops", &["encrypt", "--age", &recipient, "--encrypted-regex", "^(data|stringData)$", &plain])
            .run()
            .ok()
            .out
    };
    let template = |name: &str, value: &str| {
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{value: '{value}'}}}}")
    };
    let of_app = |value: &str| {
        template("app", &format!("{value} {{{{ .Values.a }}}} {{{{ .Values.b }}}} {{{{ .Files.Get \"note.txt\" }}}}"))
    };
    let mut inputs: [Input<'_>; 11] = [
        ("built/text.txt", &|value| value.into()),
        ("built/words.env", &|value| format!("WORD={value}")),
        ("built/patch.yaml", &|value| template("patched", value)),
        ("built/login.yaml", &seal),
        ("part/part.yaml", &|value| template("part", value)),
        ("built/inner.yaml", &|value| format!("value: {value}")),
        ("app/templates/a.yaml", &of_app),
        ("app/note.txt", &|value| value.into()),
        ("app/charts/sub/templates/a.yaml", &|value| template("sub", value)),
        ("values/app.yaml", &|value| format!("a: {value}")),
        ("", &|value| format!("b: {value}")),
    ];
    let kustomization = json!({
        "resources": ["base.yaml", "login.yaml"], "components": ["../part"], "patches": [{"path": "patch.yaml"}],
        "configMapGenerator": [{"name": "generated", "files": ["text.txt"], "envs": ["words.env"]}],
        "generatorOptions": {"disableNameSuffixHash": true},
        "helmGlobals": {"chartHome": ".."}, "helmCharts": [{"name": "chart", "releaseName": "inner", "valuesFile": "inner.yaml"}],
    });
    chart(&w)
        .write("built/kustomization.yaml", kustomization)
        .write("built/base.yaml", config_map("patched", "base"))
        .write_all([
            (
                "part/kustomization.yaml",
                "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [part.yaml]}",
            ),
            ("app/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"),
            ("app/charts/sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}"),
        ]);
    w.create("configmaps", manifest("v1", "ConfigMap", "values"));
    // The input without a file is the ConfigMap of `valuesFrom`.
    let set = |(file, content): Input<'_>, value: &str| match file {
        "" => _ = w.edit("configmaps", "values", json!({"data": {"values.yaml": content(value)}})),
        file => _ = w.commit(file, content(value)),
    };
    inputs.into_iter().for_each(|input| set(input, "at-first"));
    let helm = json!({"valuesFiles": ["../values/app.yaml"], "valuesFrom": [{"configMapRef": {"name": "values"}}]});
    let config = w.config([
        of_folder(&w, "built", json!({"decryption": {"credentials": {"dir": w.home.join("keys")}}})),
        of_folder(&w, "app", json!({"helm": helm})),
    ]);
    let sync = || on_a_fresh_runner(&w, &["sync", "--once", "--config", &config]);
    sync().ok();
    let seed = seed();
    fastrand::Rng::with_seed(seed).shuffle(&mut inputs);
    for input in inputs {
        renders.take();
        sync().ok();
        assert_eq!(renders.take(), 0, "seed {seed}, before {}", input.0);
        set(input, "later-on");
        let pass = findings(sync(), false);
        assert_eq!(
            pass.iter().filter(|line| line.contains(" update ")).count(),
            1,
            "seed {seed}, {}: {pass:#?}",
            input.0
        );
    }
    assert_eq!(findings(sync(), true), findings(on_a_fresh_runner(&w, &["diff", "--config", &config]), false));
}

#[test]
fn the_syncs_of_a_run_share_their_lists_and_only_one_that_changed_is_built() {
    let w = world();
    let renders = Renders::new(&w);
    let names: Vec<_> = (0..16).map(|n| format!("o{n}")).collect();
    base(&w).write_all(names.iter().map(|name| overlay(name))).commit();
    let config = w.config(names.iter().map(|name| of_folder(&w, name, json!({}))).collect::<Vec<_>>());
    let sync = |flags: &[&str]| on_a_fresh_runner(&w, &[&["sync", "--once", "--config", &config], flags].concat()).ok();
    sync(&[]);
    assert_eq!(renders.take(), 16);

    // Each would take three by itself. A busy machine may split the batches.
    until("a run in which the Syncs ask together", || {
        let mark = w.mark();
        sync(&[]);
        assert!(renders.take() == 0 && w.writes(mark).is_empty());
        w.requests(mark).len() <= 16
    });
    w.edit("configmaps", "o3-a", json!({"data": {"value": "edited"}}));
    w.delete("configmaps", "o4-b");
    sync(&[]);
    assert_eq!((renders.take(), w.value("o3-a"), w.value("o4-b")), (2, "1".into(), "1".into()));

    // Whether the object has moved to a sibling is read from their ledgers.
    let dropped = json!({"patch": config_map("b", "1").with(json!({"$patch": "delete"})).to_string()});
    w.commit("o5/kustomization.yaml", overlay("o5").1.with(json!({"patches": [dropped]})));
    sync(&["--name", "o5"]).did("prune", "o5-b");
    assert_eq!(renders.take(), 1);

    sync(&["--name", "o6", "--full"]);
    assert_eq!(renders.take(), 1);
    let wrapper = w.home.join("bin/kustomize");
    let newer = fs::read_to_string(&wrapper).unwrap().replace("exec ", "[ \"$1\" = version ] && echo v99; exec ");
    fs::write(wrapper, newer).unwrap();
    sync(&["--name", "o6"]);
    assert_eq!(renders.take(), 1);
}

#[test]
fn an_object_that_moves_to_a_sibling_is_not_pruned_on_the_word_of_its_old_record() {
    let w = world();
    w.repo.write("old/a.yaml", config_maps("c", 0..3)).write("new/a.yaml", config_map("n", "1")).commit();
    let config = w.config(["old", "new"].map(|name| of_folder(&w, name, json!({}))));
    w.run(&["sync", "--once", "--config", &config]).ok();
    let uid = w.uid("configmaps", "c2");
    w.repo.write("old/a.yaml", config_maps("c", 0..2)).write("new/b.yaml", config_maps("c", 2..3)).commit();
    for name in ["old", "new"] {
        w.run(&["sync", "--once", "--config", &config, "--name", name]).ok();
    }
    assert_eq!(w.uid("configmaps", "c2"), uid);
}

#[test]
fn a_message_that_quotes_a_secret_is_masked_though_nothing_has_changed() {
    let w = world();
    w.create("secrets", secret("words", json!({"WORD": "marker-of-a-secret"})));
    w.commit("a.yaml", [secret("db", json!({"password": "${WORD}"})), deployment("web", 1, "app:1")]);
    let spec = json!({"substitute": {"from": [{"secretRef": {"name": "words"}}]}});
    w.sync_with(spec.clone()).ok();
    let failure = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": "bad marker-of-a-secret"});
    w.edit_as(
        "controller",
        "deployments",
        "web/status",
        json!({"status": {"observedGeneration": 1, "conditions": [failure]}}),
    );
    w.sync_with(spec).ok().says("bad ***").never_says("marker");
}

#[test]
fn a_tree_builds_only_the_children_that_changed_or_that_have_a_value_for_another() {
    let w = world();
    let renders = Renders::new(&w);
    let child = |name: &str, spec: Value| of_folder(&w, name, spec);
    let words = |word: &str| manifest("v1", "ConfigMap", "words").with(json!({"data": {"WORD": word}}));
    let reads_words = json!({"substitute": {"from": [{"configMapRef": {"name": "words"}}]}});
    let children =
        [child("one", json!({})), child("two", json!({})), child("values", json!({})), child("user", reads_words)];
    base(&w).write_all(["one", "two"].map(overlay)).write("root/children.yaml", children);
    w.repo.write("values/kustomization.yaml", "resources: [a.yaml]").write("values/a.yaml", words("old"));
    w.repo
        .write("user/kustomization.yaml", "resources: [a.yaml]")
        .write("user/a.yaml", config_map("user", "${WORD}"))
        .commit();
    let config = w.config(of_folder(&w, "root", json!({"expand": true})));
    let builds = |arguments: &[&str]| {
        let found = findings(on_a_fresh_runner(&w, &[arguments, &["--config", &config]].concat()), true);
        (renders.take(), found)
    };
    builds(&["sync", "--once"]);
    let (count, found) = builds(&["sync", "--once"]);
    assert_eq!((count, builds(&["sync", "--once", "--full"])), (1, (4, found)));

    w.repo
        .write("values/a.yaml", words("new"))
        .write("two/kustomization.yaml", overlay("two").1.with(json!({"labels": []})))
        .commit();
    assert_eq!((builds(&["sync", "--once"]).0, w.value("user")), (3, "new".into()));
}

#[test]
fn a_daemon_builds_what_a_commit_changes_and_records_the_commit_for_all() {
    let w = world();
    let renders = Renders::new(&w);
    let names: Vec<_> = (0..6).map(|n| format!("o{n}")).collect();
    let patch = |value: &str| config_map("b", value);
    for name in &names {
        let (file, overlay) = overlay(name);
        w.repo.write(&file, overlay.with(json!({"patches": [{"path": "patch.yaml"}]})));
        w.repo.write(&format!("{name}/patch.yaml"), patch("0"));
    }
    // Only the disk says where a link leads, so this one is compared on another thread.
    w.repo.remove("o0/patch.yaml").write("o0/real.yaml", patch("0"));
    std::os::unix::fs::symlink("real.yaml", w.repo.path.join("o0/patch.yaml")).unwrap();
    base(&w).commit();
    let config = w.config(names.iter().map(|name| of_folder(&w, name, json!({}))).collect::<Vec<_>>());
    let daemon = w.daemon(&["--config", &config]);
    let builds = || {
        names.iter().for_each(|name| _ = daemon.settle(name, "succeeded"));
        renders.take()
    };
    builds();
    let seed = seed();
    let mut steps = [0, 1, 1, 2, 3, 4];
    fastrand::Rng::with_seed(seed).shuffle(&mut steps);
    for (number, step) in steps.into_iter().enumerate() {
        let value = &format!("v{number}");
        let base = [config_map("a", value), config_map("b", "1"), deployment("web", 1, "app:1")];
        let (_, expected, changed) = match step {
            0 => (w.commit("o0/real.yaml", patch(value)), 1, Some("o0-b")),
            1 => (w.commit("o1/patch.yaml", patch(value)), 1, Some("o1-b")),
            2 => (w.commit("base/all.yaml", base), names.len(), Some("o5-a")),
            3 => (w.commit("elsewhere/a.yaml", patch(value)), 0, None),
            _ => (w.commit("README.md", value.as_str()), 0, None),
        };
        assert_eq!(builds(), expected, "seed {seed}, step {step}");
        assert!(changed.is_none_or(|name| w.value(name) == *value), "seed {seed}, step {step}");
    }
}
