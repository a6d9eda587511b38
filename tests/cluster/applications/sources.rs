//! `spec.otherSources`.

use super::*;

fn second_repo(w: &World) -> Repo {
    Repo::init(&w.home.join("second"))
}

fn word(w: &World, name: &str) -> Value {
    w.get("configmaps", name)["data"]["word"].take()
}

#[test]
fn the_later_source_wins_and_a_rollback_returns_every_source() {
    let w = world();
    let second = second_repo(&w);
    w.repo.write("a.yaml", config_map("a", "1"));
    let first_commit = w.commit("both.yaml", config_map("both", "first"));
    let second_commit = second.write("both.yaml", config_map("both", "second").within(&w.ns)).commit();
    let spec = json!({"otherSources": [{"source": {"repo": second.url()}}]});
    let run = w.sync_with(spec.clone()).ok().says("gives way");
    assert_eq!(run.report()["revision"], format!("{first_commit},{second_commit}"));
    assert_eq!([w.value("a"), w.value("both")], ["1", "second"]);

    w.commit("a.yaml", config_map("a", "2"));
    second.write("both.yaml", config_map("both", "newer")).commit();
    w.sync_with(spec.clone()).ok();
    assert_eq!([w.value("a"), w.value("both")], ["2", "newer"]);
    w.run(&["rollback", "app", "-n", &w.ns, "--to", &second_commit[..8]]).ok();
    w.sync_with(spec).ok();
    assert_eq!([w.value("a"), w.value("both")], ["1", "second"]);
}

#[test]
fn a_source_that_fails_prunes_nothing() {
    let w = world();
    w.repo.write("one/a.yaml", config_map("a", "1")).write("two/b.yaml", config_map("b", "1")).commit();
    let spec = json!({"source": {"path": "one"}, "otherSources": [{"source": {"repo": w.repo.url(), "path": "two"}}]});
    w.sync_with(spec.clone()).ok();
    w.repo.remove("two/b.yaml").commit();
    w.sync_with(spec).failed().says("source two: ");
    assert!(w.exists("configmaps", "b"));
}

#[test]
fn each_chart_keeps_its_passwords_when_sources_come_go_and_change_places() {
    let w = world();
    ["db", "web"].iter().for_each(|name| write_chart(&w.repo, name));
    w.repo.commit();
    let of = |paths: &[&str]| {
        let other = |path| json!({"source": {"repo": w.repo.url(), "path": path}});
        json!({"source": {"path": paths[0]}, "otherSources": paths[1..].iter().map(other).collect::<Vec<_>>()})
    };
    w.sync_with(of(&["db"])).ok();
    let of_db = word(&w, "db");
    w.sync_with(of(&["web", "db"])).ok();
    let of_web = word(&w, "web");
    let mark = w.mark();
    for paths in [["web", "db"], ["db", "web"]] {
        w.sync_with(of(&paths)).ok();
    }
    assert_eq!(w.object_writes(mark).len(), 0);
    w.commit("web/values.yaml", "value: newer\n");
    w.sync_with(of(&["db", "web"])).ok();
    assert_ne!(word(&w, "web"), of_web);
    w.sync_with(of(&["db"])).ok();
    assert_eq!(word(&w, "db"), of_db);
}

/// Runs each list of `sources` in turn. The ConfigMap that a source is named after must keep its first password.
fn assert_passwords_stay(w: &World, sources: &[(&str, Value)], steps: &[&[usize]]) {
    let mut words = std::collections::HashMap::new();
    for step in steps {
        let mut listed = step.iter().map(|at| sources[*at].1.clone());
        let first = listed.next().unwrap();
        let spec = first.with(json!({"otherSources": listed.collect::<Vec<_>>()}));
        // Deletions are held when the first source's repository changes.
        w.run(&["sync", "--once", "--allow-prune", "--config", &w.config(w.document("app", spec))]).ok();
        let names: Vec<_> = step.iter().map(|at| sources[*at].0).collect();
        words.retain(|name, _| names.contains(name));
        for name in names {
            let word = word(w, name);
            assert!(word.is_string() && *words.entry(name).or_insert(word.clone()) == word, "{name} in {step:?}");
        }
    }
}

#[test]
fn charts_at_one_path_of_several_repositories_keep_their_passwords() {
    let w = world();
    let source = |folder: &str, name: &'static str| {
        let repo = Repo::init(&w.home.join(folder));
        write_chart(&repo, name);
        std::fs::rename(repo.path.join(name), repo.path.join("chart")).unwrap();
        repo.commit();
        (name, json!({"source": {"repo": repo.url(), "path": "chart"}}))
    };
    let sources = [source("one", "a"), source("two", "b"), source("three", "c"), source("moved", "c")];
    assert_passwords_stay(&w, &sources, &[&[0], &[1, 0], &[0, 1, 2], &[1, 2], &[1, 3], &[3]]);
}

#[test]
fn one_chart_that_is_listed_twice_keeps_the_passwords_of_each() {
    let w = world();
    write_chart(&w.repo, "app");
    let template = std::fs::read_to_string(w.repo.path.join("app/templates/map.yaml")).unwrap();
    w.commit("app/templates/map.yaml", template.replace("name: app", "name: {{ .Values.value }} "));
    let source =
        |name| (name, json!({"source": {"repo": w.repo.url(), "path": "app"}, "helm": {"values": {"value": name}}}));
    assert_passwords_stay(&w, &["a", "b"].map(source), &[&[0], &[1, 0], &[0, 1], &[1]]);
}

#[test]
fn charts_of_a_repository_take_values_from_a_named_source_and_roll_back_by_version() {
    let w = world();
    let www = w.home.join("www");
    let server = Server::http(move |request| {
        std::fs::read(www.join(&request.path[1..])).map_or(Reply::new(404, ""), |content| Reply::new(200, content))
    });
    let publish = |name: &str, version| {
        w.tool("helm", &["package", "--version", version, "--destination", "www"])
            .args([w.repo.path.join(name)])
            .run()
            .ok();
        w.tool("helm", &["repo", "index", "www"]).run().ok();
    };
    for name in ["db", "web"] {
        write_chart(&w.repo, name);
        publish(name, "1.0.0");
    }
    let commit = w.commit("env/db.yaml", "value: from-git\n");
    let chart = |name| json!({"repoURL": server.url, "chart": name, "targetRevision": "1.x"});
    let db = chart("db").with(json!({"helm": {"valueFiles": ["$values/env/db.yaml"]}}));
    let config = imported(&w, json!({"sources": [{"repoURL": w.repo.url(), "ref": "values"}, db, chart("web")]}));
    let sync = || w.run(&["sync", "--once", "-o", "json", "--config", &config]).ok().report()["revision"].take();
    assert_eq!(sync(), format!("1.0.0,1.0.0,{commit}"));
    assert_eq!([w.value("db"), w.value("web")], ["from-git", "default"]);

    w.repo.write("web/values.yaml", "value: newer\n");
    publish("web", "1.1.0");
    w.commit("env/db.yaml", "value: changed\n");
    sync();
    assert_eq!([w.value("db"), w.value("web")], ["changed", "newer"]);
    w.run(&["rollback", "shop", "-n", &w.ns]).ok();
    sync();
    assert_eq!([w.value("db"), w.value("web")], ["from-git", "default"]);
}

#[test]
fn paths_of_other_sources_start_at_the_config_and_mistakes_name_their_field() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    w.write("config/more/b.yaml", config_map("b", "1"));
    let config = |other: Value| w.config(w.document("app", json!({"otherSources": [other]})));
    assert_eq!(rendered(&w, &config(json!({"source": {"dir": "more"}}))).len(), 2);
    let chart = json!({"chart": {"repo": "https://charts.example", "name": "a", "version": "1"}});
    for (other, words) in [
        (json!({}), "needs a repo"),
        (json!({"source": {"dir": "more"}, "filesOnly": true}), "spec.otherSources[0].filesOnly needs a name"),
        (json!({"source": {"dir": "more"}, "name": "chart"}), "spec.otherSources[0].name must"),
        (json!({"source": {"dir": "more"}, "helm": chart}), "spec.otherSources[0].source cannot"),
        (json!({"source": {"dir": "more", "include": "a"}}), "spec.otherSources[0].source.include needs readAs"),
    ] {
        assert_ne!(w.run(&["render", "--config", &config(other)]).says(words).code, 0);
    }
}
