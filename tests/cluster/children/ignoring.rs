//! An Application's `ignoreDifferences` that select items of a list.

use super::*;
use crate::world;

fn ignoring(w: &World, expressions: &[&str], options: &[&str]) {
    let rule = json!({"group": "apps", "kind": "Deployment", "jqPathExpressions": expressions});
    let spec = json!({"ignoreDifferences": [rule], "syncPolicy": {"syncOptions": options}});
    w.repo.write("cluster/web.yaml", application(w, "web", spec));
}

fn with_pod(spec: Value) -> Value {
    deployment("web", 1, "web:1").with(json!({"spec": {"template": {"spec": spec}}}))
}

fn container(name: &str, image: &str) -> Value {
    json!({"name": name, "image": image})
}

/// Each item of one of the Pod's lists, as two of its fields.
fn listed(w: &World, list: &str, [first, second]: [&str; 2]) -> Vec<String> {
    let items = w.get("deployments", "web")["spec"]["template"]["spec"][list].take();
    let line = |it: &Value| format!("{} {}", it[first].as_str().unwrap(), it[second].as_str().unwrap());
    items.as_array().into_iter().flatten().map(line).collect()
}

fn edit_pod(w: &World, spec: Value) {
    w.edit("deployments", "web", json!({"spec": {"template": {"spec": spec}}}));
}

#[test]
fn a_selected_field_keeps_its_live_value_and_those_of_other_items_are_repaired() {
    let w = world();
    ignoring(&w, &[r#".spec.template.spec.containers[] | select(.name == "b").image"#], &[]);
    w.repo.write("web/a.yaml", with_pod(json!({"containers": [container("a", "a:1"), container("b", "b:1")]})));
    expand(&w, &[]).ok();
    edit_pod(&w, json!({"containers": [container("b", "b:2"), container("a", "a:2")]}));
    expand(&w, &[]).ok();
    assert_eq!(listed(&w, "containers", ["name", "image"]), ["a a:1", "b b:2"]);
    w.espalier(&["diff", "--path", "cluster", "--expand"]).args(w.flags("home")).run().ok();
}

#[test]
fn a_selected_item_stays_in_a_merged_list_and_in_an_atomic_one_and_other_items_go() {
    for (options, is_declared) in [(&[][..], false), (&["RespectIgnoreDifferences=true"], true)] {
        let w = world();
        let injected = r#".spec.template.spec.initContainers[] | select(.name == "injected")"#;
        ignoring(&w, &[injected, r#".spec.template.spec.tolerations[]? | select(.key == "a/injected")"#], options);
        let toleration = |key: &str| json!({"key": key, "operator": "Exists"});
        let declared = json!({"initContainers": [container("own", "i:1")], "tolerations": [toleration("own")]});
        let web = with_pod(if is_declared { declared } else { json!({}) });
        w.repo.write("web/a.yaml", &web);
        expand(&w, &[]).ok();
        let names = || ["own", "injected", "stray"].into_iter().skip(usize::from(!is_declared));
        let containers: Vec<_> = names().map(|name| container(name, "i:1")).collect();
        let tolerations: Vec<_> = names().map(|name| toleration(&name.replace("inj", "a/inj"))).collect();
        edit_pod(&w, json!({"initContainers": containers, "tolerations": tolerations}));
        let check = || {
            let from = usize::from(!is_declared);
            assert_eq!(listed(&w, "initContainers", ["name", "image"]), ["own i:1", "injected i:1"][from..]);
            assert_eq!(listed(&w, "tolerations", ["key", "operator"]), ["own Exists", "a/injected Exists"][from..]);
        };
        expand(&w, &[]).ok();
        check();
        let mark = w.mark();
        expand(&w, &["--full"]).ok();
        assert_eq!(w.object_writes(mark).len(), 0);
        if is_declared {
            w.repo.write("web/a.yaml", web.with(json!({"spec": {"replicas": 2}})));
            expand(&w, &[]).ok();
            assert_eq!(w.get("deployments", "web")["spec"]["replicas"], 2);
            check();
        }
    }
}
