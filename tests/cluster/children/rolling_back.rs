use super::*;
use crate::world;

#[test]
fn a_commit_that_changes_only_children_is_a_release_of_the_root() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "a")).write("a/a.yaml", config_map("a", "1"));
    expand(&w, &[]).ok();
    let first = w.repo.head();
    w.repo.write("a/a.yaml", config_map("a", "2"));
    expand(&w, &[]).ok();
    w.repo.write("cluster/b.yaml", plain(&w, "b")).write("b/a.yaml", config_map("b", "1"));
    expand(&w, &[]).ok();
    w.repo.write("README.md", "words");
    expand(&w, &[]).ok();
    let again = || w.pass("home").args(["--path", "cluster", "--expand"]).run().ok();
    let mark = w.mark();
    again();
    assert!(w.writes(mark).is_empty());

    command(&w, &["rollback", "home"]).ok().says("pinned to release 2").says("children added since are retired");
    again();
    assert!(w.value("a") == "2" && !has_map(&w, "b"));
    command(&w, &["rollback", "home", "--to", &first]).ok().never_says("the present release");
    again();
    assert_eq!(w.value("a"), "1");
    command(&w, &["rollback", "home", "--clear"]).ok();
    again();
    assert_eq!([w.value("a"), w.value("b")], ["2", "1"]);
}

#[test]
fn a_parent_returns_to_its_earlier_documents() {
    let w = world();
    w.repo.write_all(CHART).write("cluster/a.yaml", plain(&w, "apps"));
    for value in ["1", "2"] {
        w.repo.write("apps/a.yaml", release(&w, "cache", json!({"values": {"value": value}})));
        expand(&w, &[]).ok();
    }
    command(&w, &["rollback", "apps"]).ok().says("the documents of its children go back too");
    expand(&w, &[]).ok();
    assert_eq!(w.value("cache-note"), "1");
}
