//! `diff` shows what `sync` would do, and writes nothing.

use espalier_lab::*;

use super::*;
use crate::world;

#[track_caller]
fn assert_line(run: &Run, sign: char, words: &str) {
    assert!(run.out.lines().any(|line| line.starts_with(sign) && line.contains(words)), "no {sign} {words}: {run:?}");
}

#[test]
fn diff_follows_kubectls_exit_status_and_never_writes() {
    let w = world();
    let diff = |status| {
        let mark = w.mark();
        let run = w.diff(&[]).exits(status);
        assert!(w.writes(mark).is_empty(), "{:#?}", w.writes(mark));
        run
    };
    w.repo.write("a.yaml", config_map("a", "before")).write("b.yaml", config_map("leaving", "1"));
    w.repo.write_all(fleet::files(1, &w.ns)).commit();
    assert_line(&diff(1), '+', "before");
    w.sync(&[]).ok();
    diff(0);

    w.repo.write("a.yaml", config_map("a", "after")).remove("b.yaml").commit();
    let run = diff(1).says("leaving").never_says("managedFields").never_says("resourceVersion").never_says("\x1b");
    assert_line(&run, '-', "before");
    assert_line(&run, '+', "after");
    w.commit("a.yaml", "kind: [");
    diff(2).says("a.yaml");
    w.commit("a.yaml", deployment("web", -1, "app:1"));
    diff(2).says("spec.replicas");
}

#[test]
fn diff_and_sync_give_every_object_the_same_action() {
    let w = world();
    let recreated = |image| job("again", image).annotated("espalier.dev/recreate", "true");
    let leaving = [config_map("gone", "1"), config_map("kept", "1").annotated(KEEP, "true"), claim("held")];
    w.repo.write("leaving.yaml", leaving).write("maps.yaml", config_maps("c", 0..3));
    w.commit("job.yaml", recreated("job:1"));
    w.sync(&[]).ok();
    w.edit("configmaps", "c0", json!({"data": {"added": "by hand"}}));
    w.delete("configmaps", "c1");
    w.repo.remove("leaving.yaml").write("job.yaml", recreated("job:2"));
    w.commit("ignored.yaml", config_map("ignored", "1").annotated("espalier.dev/mode", "ignore"));

    assert_line(&w.diff(&[]).exits(1), '-', "by hand");
    let preview = w.diff(&["-o", "json"]).exits(1);
    assert_eq!(preview.tally(), "create 1, hold 1, keep 1, prune 1, recreate 1, skip 1, unchanged 1, update 1");
    assert_eq!(preview.actions(), w.sync(&[]).held().actions());
}

#[test]
fn diff_shows_what_the_server_would_store() {
    let w = world();
    let asking = |cpu| deployment_with("web", json!({"resources": {"requests": {"cpu": cpu}}}));
    w.commit("web.yaml", asking("1"));
    w.sync(&[]).ok();
    w.commit("web.yaml", asking("1000m"));
    w.diff(&[]).ok();
    w.commit("web.yaml", asking("0.5"));
    assert_line(&w.diff(&[]).exits(1), '+', "500m");
}

#[test]
fn markdown_keeps_a_manifests_text_inside_its_fence() {
    let w = world();
    w.commit("a.yaml", config_map("a", "one\n```\n<b>two</b>\n"));
    let run = w.diff(&["-o", "markdown"]).exits(1);
    let fence = run.out.lines().find_map(|line| line.strip_suffix("diff").filter(|ticks| ticks.starts_with("```")));
    let fence = fence.unwrap_or_else(|| panic!("no diff block: {run:?}"));
    let block = run.out.split(fence).nth(1).unwrap();
    assert!(block.contains("one") && block.contains("<b>two</b>"), "{run:?}");
}

#[test]
fn two_revisions_are_compared_and_rendered_with_no_cluster() {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "before")).write("b.yaml", config_map("b", "1")).commit();
    w.repo.git(&["switch", "--create", "proposal"]);
    w.repo.write("a.yaml", config_map("a", "after")).remove("b.yaml").write("c.yaml", config_map("c", "1")).commit();
    w.set_env("KUBECONFIG", w.home.join("absent"));
    let against = |base, form| w.diff(&["--ref", "proposal", "--against", base, "-o", form]);
    against("proposal", "text").ok();
    against("main", "json").exits(1).did("update", "a").did("prune", "b").did("create", "c");
    assert_line(&against("main", "text").exits(1), '-', "before");
    against("no-such-branch", "text").exits(2).says("no-such-branch");

    let list = w.run(&["render", "--repo", &w.repo.url(), "--ref", "main", "-o", "json"]).ok().json();
    assert_eq!(
        (&list["kind"], &list["items"]),
        (&json!("List"), &json!([config_map("a", "before"), config_map("b", "1")]))
    );
}

#[test]
fn diff_names_an_object_once_on_its_line_and_tells_a_failure_once() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    w.sync_as("other", &[]).ok();
    let claimed = w.diff(&[]).exits(1);
    let line = claimed.out.lines().find(|line| line.contains("it is managed by")).unwrap();
    assert_eq!(line.matches("ConfigMap/").count(), 1, "{line}");

    w.commit("a.yaml", deployment("web", -1, "app:1"));
    let (text, markdown) = (w.diff(&[]).exits(2), w.diff(&["-o", "markdown"]).exits(2));
    assert_eq!([text.text(), markdown.out].map(|it| it.matches("spec.replicas").count()), [1, 1], "{text:?}");
}
