//! Config files as people write them.

use super::*;
use crate::model::Code;
use serde_json::json;
use tempfile::TempDir;

fn document(name: &str, spec: &str) -> String {
    let head = format!("apiVersion: espalier.dev/v1alpha1\nkind: Sync\nmetadata:\n  name: {name}\n");
    format!("{head}spec:\n  source:\n    repo: https://git.example/shop.git\n{spec}")
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    folder
}

/// The Syncs, or the messages without the folder's path.
fn read(folder: &TempDir) -> Result<Vec<Sync>, String> {
    load(folder.path(), &|_| Ok("ops".into())).map_err(|problems| {
        assert!(problems.iter().all(|problem| problem.code == Code::Config));
        let messages: Vec<_> = problems.into_iter().map(|problem| problem.message).collect();
        messages.join("\n").replace(&format!("{}/", folder.path().display()), "")
    })
}

fn complaint(text: &str) -> String {
    read(&folder(&[("c.yaml", text)])).err().unwrap_or_else(|| panic!("accepted:\n{text}"))
}

#[test]
fn each_mistake_names_its_line_and_the_way_forward() {
    let cases = [
        ("  keepObjetcs: true\n", "c.yaml:8: spec has the unknown field keepObjetcs; did you mean keepObjects?"),
        ("  keep_objects:\n", "c.yaml:8: spec has the unknown field keep_objects; did you mean keepObjects?"),
        ("  path: deploy\n", "c.yaml:8: spec has the unknown field path; it belongs under spec.source"),
        (
            "    branch: main\n",
            "c.yaml:8: spec.source has the unknown field branch; the fields there are repo, dir, ref",
        ),
        ("    ref: 1.20\n", "c.yaml:8: spec.source.ref must be text; put the value in quotes"),
        ("    dir: .\n", "c.yaml:6: the source has both a repo and a dir"),
        ("    credentials: {}\n", "c.yaml:8: spec.source.credentials needs exactly one of dir and secretRef"),
        ("  prune: \"false\"\n", "c.yaml:8: spec.prune must be true or false"),
        ("  prune: false\n  prune: true\n", "c.yaml:9: prune is set twice"),
        ("  interval: 30\n", "c.yaml:8: spec.interval must be a duration with its unit"),
        ("  interval: soon\n", "c.yaml:8: spec.interval: \"soon\" is not a duration"),
        ("  interval: 1m\n  schedule: '* * * * *'\n", "c.yaml:9: spec.schedule takes the place of spec.interval"),
        ("  mode: watch\n", "c.yaml:8: spec.mode must be one of enforce, observe"),
        ("  windows:\n  - {kind: deny, duration: 1h}\n", "c.yaml:9: spec.windows[0].schedule is missing"),
        ("  windows:\n  - {kind: deny, duration: 1h, schedule: x}\n", "c.yaml:9: spec.windows[0]: "),
        ("  injectLabels:\n    team: a b\n", "c.yaml:9: spec.injectLabels.team must be made of letters"),
        ("  injectLabels:\n    team:\n", "c.yaml:9: spec.injectLabels.team must be text"),
        ("  injectLabels: {espalier.dev/sync: x}\n", "c.yaml:8: spec.injectLabels.espalier.dev/sync is espalier's own"),
        (
            "  ignoreFields:\n  - paths:\n    - /a\n    - spec.replicas\n",
            "c.yaml:11: spec.ignoreFields[0].paths[1] must",
        ),
        ("  ignoreFields: [{kind: Job}]\n", "c.yaml:8: spec.ignoreFields[0] needs paths"),
        ("  ignoreFields: [{managers: [espalier]}]\n", "c.yaml:8: spec.ignoreFields[0].managers[0] is espalier"),
        ("  dependsOn: [{name: shop}]\n", "c.yaml:8: spec.dependsOn forms a cycle: shop waits for itself"),
        ("  healthRules: [{kind: W, healthy: 'a =='}]\n", "c.yaml:8: spec.healthRules: "),
        ("  substitute: {vars: {a-b: c}}\n", "c.yaml:8: spec.substitute.vars.a-b is not a variable's name"),
        ("  defaultNamespace: Shop\n", "c.yaml:8: spec.defaultNamespace must be made of lower-case"),
        ("  notify: [{}]\n", "c.yaml:8: spec.notify[0] needs exactly one of webhook and commitStatus"),
        ("  cluster: {}\n", "c.yaml:8: spec.cluster needs exactly one of context and secretRef"),
        ("---\napiVersion: v1\nkind: ConfigMap\n", "c.yaml:10: this document is not a Sync"),
    ];
    for (spec, expected) in cases {
        let said = complaint(&document("shop", spec));
        assert!(said.starts_with(expected), "{said}\nshould start with\n{expected}");
    }
    let misspelt = document("shop", "").replace("  name: shop\n", "  name: shop\n  namepsace: a\n");
    assert_eq!(complaint(&misspelt), "c.yaml:5: metadata has the unknown field namepsace; did you mean namespace?");
}

#[test]
fn every_bad_document_is_reported_at_its_own_line() {
    let text =
        [document("a", "  wait: 3\n"), document("b", "  wait: true\n"), document("c", "  wait: 3\n")].join("---\n");
    let lines: Vec<_> = complaint(&text).lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(lines, ["c.yaml:8:", "c.yaml:26:"]);
}

#[test]
fn a_forgotten_separator_does_not_drop_a_sync() {
    assert!(complaint(&(document("a", "") + &document("b", ""))).starts_with("c.yaml:8: apiVersion is set twice"));
}

#[test]
fn no_error_quotes_a_value_that_may_be_secret() {
    let specs = [
        "  helm: {values: marker}\n",
        "  helm: {values: {a: \"marker}}\n",
        "  substitute: {vars: marker}\n",
        "  substitute: {vars: {pin: 8675309}}\n",
        "  substitute: {vars: {a: [marker]}}\n",
        "  notify: [{webhook: {urlFrom: 'https://chat.example/marker'}}]\n",
        "  helm: {chart: {repo: https://u:pa,marker@charts.example, name: a, version: b}}\n",
        "  helm: {chart: {repo: 'ftp://u:marker@charts.example', name: a, version: b}}\n",
        "  mode: marker\n",
        "    credentials: 'a, expected `marker`'\n",
    ];
    for spec in specs {
        let said = complaint(&document("shop", spec));
        assert!(!said.contains("marker") && !said.contains("8675309"), "{said}");
    }
}

#[test]
fn a_folder_is_read_as_people_save_and_kubernetes_mounts_it() {
    let windows =
        format!("\u{feff}---\n# none\n---\n{}---\n", document("a", "  injectLabels:\n")).replace('\n', "\r\n");
    let exported = json!({"apiVersion": "v1", "kind": "List", "items": [{
        "apiVersion": "espalier.dev/v1alpha1", "kind": "Sync", "spec": {"source": {"dir": "/srv"}},
        "metadata": {"name": "c", "namespace": "team", "labels": {"a": "b"}, "uid": "1"}, "status": {"conditions": []},
    }]});
    let folder = folder(&[
        ("A.YML", &windows),
        ("..2026/b.yaml", &document("b", "")),
        ("c.json", &serde_json::to_string_pretty(&exported).unwrap()),
        ("README.md", "kind: ["),
        (".b.yaml.swp.yaml", "kind: ["),
        ("checkout/web.yaml", "kind: Deployment"),
    ]);
    std::os::unix::fs::symlink("..2026", folder.path().join("..data")).unwrap();
    std::os::unix::fs::symlink("..data/b.yaml", folder.path().join("b.yaml")).unwrap();
    let owners: Vec<_> = read(&folder).unwrap().iter().map(|sync| sync.owner().to_string()).collect();
    assert_eq!(owners, ["ops/a", "ops/b", "team/c"]);
}

#[test]
fn local_paths_start_from_the_config_files_folder() {
    let local = document("a", "    credentials: {dir: git}\n").replace("https://git.example/shop.git", "../shop");
    let remote = document("b", "").replace("https://git.example/", "git@git.example:");
    let folder = folder(&[("c.yaml", &format!("{local}---\n{remote}"))]);
    let syncs = read(&folder).unwrap();
    let local = &syncs[0].spec.source;
    let remote = &syncs[1].spec.source;
    assert_eq!(local.repo.as_deref(), folder.path().join("../shop").to_str());
    assert_eq!(local.credentials.as_ref().unwrap().dir, Some(folder.path().join("git")));
    assert_eq!(remote.repo.as_deref(), Some("git@git.example:shop.git"));
}

#[test]
fn helm_values_read_as_helm_reads_them() {
    let text =
        document("a", "  helm:\n    values: {mode: 0644, debug: yes, gone: null, tag: '1.10', twice: 1, twice: 2}\n");
    let values = read(&folder(&[("c.yaml", &text)])).unwrap().remove(0).spec.helm.unwrap().values;
    assert_eq!(Value::Object(values), json!({"mode": 420, "debug": true, "gone": null, "tag": "1.10", "twice": 2}));
}

#[test]
fn a_duplicate_names_both_places() {
    let said = read(&folder(&[("a.yaml", &document("shop", "")), ("b.yaml", &document("shop", ""))])).err().unwrap();
    assert_eq!(said, "b.yaml:4: Sync ops/shop is also declared at a.yaml:4; rename or remove one");
}

#[test]
fn a_cycle_is_named_and_a_diamond_is_not_one() {
    let waits = |name, others: &str| document(name, &format!("  dependsOn: [{others}]\n"));
    let start = [waits("a", "{name: b}, {name: c}"), waits("b", "{name: d}"), waits("c", "{name: d}")].join("---\n");
    assert!(read(&folder(&[("c.yaml", &format!("{start}---\n{}", waits("d", "{name: elsewhere}")))])).is_ok());
    let said = complaint(&format!("{start}---\n{}", waits("d", "{name: c}")));
    assert_eq!(said, "c.yaml:22: dependsOn forms a cycle, ops/c -> ops/d -> ops/c; remove one link");
}

#[test]
fn a_resources_spec_is_read_as_strictly() {
    assert!(parse_spec("Sync", &json!({"source": {"dir": "/srv"}, "windows": null})).is_ok());
    let problem = parse_spec("Sync", &json!({"source": {"dir": "/srv"}, "prun": false})).err().unwrap();
    assert_eq!(problem.message, "spec has the unknown field prun; did you mean prune?");
}

#[test]
fn no_damage_to_a_config_causes_a_panic() {
    let whole = document(
        "a",
        "  windows: [{kind: deny, schedule: '0 1 * * 5', duration: 1h}]\n  helm: {values: {é: &a [1]}}\n",
    );
    let mut rng = fastrand::Rng::with_seed(7);
    let folder = folder(&[]);
    let mut refused = 0;
    for _ in 0..500 {
        let mut bytes = whole.clone().into_bytes();
        for _ in 0..rng.usize(1..4) {
            bytes[rng.usize(..whole.len())] = *rng.choice(b"[]{}:,-*&?!|'\"\n\t #~\xff").unwrap();
        }
        std::fs::write(folder.path().join("c.yaml"), bytes).unwrap();
        refused += usize::from(read(&folder).is_err_and(|said| said.starts_with("c.yaml:")));
    }
    assert!(refused > 400, "{refused}");
}
