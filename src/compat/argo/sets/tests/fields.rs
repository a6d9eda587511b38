//! Every field of Argo CD's ApplicationSet is honoured, refused by name, or of no effect without a live document.

use super::*;

/// Uses every field that is honoured, so that the result changes without any one of them.
const HONOURED: &str = "
goTemplate: false
syncPolicy: {preserveResourcesOnDeletion: true, applicationsSync: create-update}
templatePatch: 'spec: {patched: true}'
strategy:
  type: RollingSync
  rollingSync: {steps: [{maxUpdate: 1, matchExpressions: [{key: app, operator: In, values: [a, b]}]}]}
template:
  metadata: {name: '{{name}}', labels: {app: '{{name}}'}, annotations: {v: '{{values.v}}'}}
  spec: {project: p}
generators:
- list: {elements: [{name: a}, {env: x}], elementsYaml: '[{name: b}, {name: c}]', template: {metadata: {finalizers: [f]}, spec: {a: 1}}}
  selector: {matchExpressions: [{key: env, operator: NotIn, values: [x]}]}
- clusters: {selector: {matchLabels: {env: prod}}, values: {v: w}, template: {spec: {a: 2}}}
- clusters: {flatList: true, template: {metadata: {name: flat}}}
- git:
    repoURL: repo
    pathParamPrefix: p
    directories: [{path: '*'}, {path: e, exclude: true}]
    values: {v: w}
    template: {metadata: {name: '{{p.path}}'}}
- git: {repoURL: repo, files: [{path: '*.yaml'}, {path: e/f.yaml, exclude: true}]}
- matrix: {generators: [{list: {elements: [{name: m}]}}, {list: {elements: [{values.v: w}]}}], template: {spec: {a: 3}}}
- merge:
    mergeKeys: [name]
    generators: [{list: {elements: [{name: o}]}}, {list: {elements: [{name: o, values.v: w}]}}]
    template: {spec: {a: 4}}
";

fn pointers(value: &Value, at: &str, all: &mut Vec<(String, String)>) {
    for (name, inner) in context::entries(value) {
        all.push((at.into(), name.clone()));
        pointers(inner, &format!("{at}/{name}"), all);
    }
    items(value).iter().enumerate().for_each(|(index, item)| pointers(item, &format!("{at}/{index}"), all));
}

fn world() -> World {
    World::of(&[("d/f.yaml", "name: file"), ("e/f.yaml", "name: other"), ("d/unread.txt", "text")]).with_cluster(
        "argocd",
        "prod",
        "stringData: {name: prod, server: 'https://prod'}",
    )
}

fn outcome(spec: &Value) -> Result<(Vec<Value>, bool), String> {
    world().generate(spec.clone()).map(|it| (it.applications, it.keeps_applications)).map_err(|error| error.message)
}

#[test]
fn each_honoured_field_has_an_effect_and_a_misspelt_one_is_refused() {
    let spec = parse(HONOURED);
    let mut fields = Vec::new();
    let whole = Ok(outcome(&spec).unwrap());
    pointers(&spec, "", &mut fields);
    for (parent, name) in fields {
        let mut changed = spec.clone();
        let map = changed.pointer_mut(&parent).unwrap().as_object_mut().unwrap();
        let value = map.remove(&name).unwrap();
        // Go templates and their options have tests of their own.
        assert!(name == "goTemplate" || outcome(&changed) != whole, "{parent}/{name} has no effect");
        let is_free =
            ["elements", "abels", "annotations", "values", "template/spec"].iter().any(|it| parent.contains(it));
        if !is_free {
            changed.pointer_mut(&parent).unwrap()[format!("{name}x")] = value;
            let field = format!("spec{}.{name}x is not a field", parent.replace('/', "."));
            assert!(outcome(&changed).unwrap_err().contains(&field), "{field}");
        }
    }
}

#[test]
fn the_fields_for_a_live_document_or_for_pacing_change_nothing() {
    let mut spec = parse(HONOURED);
    let before = outcome(&spec).unwrap();
    let more = "{applyNestedSelectors: true, preservedFields: {annotations: [a], labels: [b]},
        ignoreApplicationDifferences: [{name: a, jsonPointers: [/a], jqPathExpressions: [.a]}],
        strategy: {deletionOrder: Reverse}, template: {metadata: {namespace: other}}}";
    parameters::overlay(&mut spec, &parse(more));
    parameters::overlay(&mut spec["generators"][3]["git"], &json!({"requeueAfterSeconds": 10}));
    assert_eq!(outcome(&spec), Ok(before));
    spec["generators"][3]["git"]["revision"] = "other".into();
    assert!(outcome(&spec).unwrap_err().contains("spec.generators.3.git: cannot fetch other of repo"));
}

#[test]
fn other_generators_are_refused_by_name_even_where_they_would_not_run() {
    for kind in ["scmProvider", "pullRequest", "clusterDecisionResource", "plugin"] {
        let entry = format!("{{{kind}: {{}}}}");
        assert_refused(&format!("generators: [{entry}]"), &format!("spec.generators.0.{kind} is a generator that"));
        let matrix = format!("generators: [{{matrix: {{generators: [{{list: {{elements: []}}}}, {entry}]}}}}]");
        assert_refused(&matrix, &format!("matrix.generators.1.{kind} is a generator that"));
    }
}

#[test]
fn a_generator_of_the_wrong_shape_is_refused() {
    let pair = |inner: &str| format!("{{matrix: {{generators: [{{list: {{}}}}, {inner}]}}}}");
    for (entry, words) in [
        ("{clusters: null}".into(), "generators.0 has no generator"),
        ("{git: {repoURL: repo}}".into(), "has no directories or files"),
        ("{matrix: {generators: [{list: {}}]}}".into(), "exactly two"),
        ("{merge: {generators: [{list: {}}, {list: {}}]}}".into(), "has no mergeKeys"),
        (pair("{list: {}, clusters: {}}"), "has several generators"),
        (pair(&pair(&pair("{list: {}}"))), "nested too deeply"),
    ] {
        assert_refused(&format!("generators: [{entry}]"), words);
    }
    assert_refused("generators: null", "spec.generators is missing");
}

#[test]
fn no_damage_to_a_set_causes_a_panic() {
    let spec = parse(HONOURED);
    let mut fields = Vec::new();
    pointers(&spec, "", &mut fields);
    let junk =
        parse("[null, 1, -1, true, '', '{{', '{{name}}', [], [null], [[]], [{}], {}, {a: null}, {syncPolicy: 1}]");
    let mut random = fastrand::Rng::with_seed(3);
    let generated = (0..1500).filter(|_| {
        let mut spec = spec.clone();
        for _ in 0..random.usize(1..3) {
            let (parent, name) = &fields[random.usize(..fields.len())];
            let place = spec.pointer_mut(&format!("{parent}/{name}")).filter(|_| name != "goTemplate");
            place.into_iter().for_each(|it| *it = junk[random.usize(..items(&junk).len())].clone());
        }
        outcome(&spec).is_ok()
    });
    assert!((50..1400).contains(&generated.count()));
}
