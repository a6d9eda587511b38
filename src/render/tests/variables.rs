//! Substitution.

use super::*;
use serde_json::json;

pub fn options() -> Options {
    let plain = [
        ("v", "shop.eu.example"),
        ("UP", "ÉTÉ"),
        ("empty", ""),
        ("n", "3"),
        ("list", "[a, 1]"),
        ("q", "\""),
        ("lines", "a\nb: c"),
    ];
    let mut all: BTreeMap<_, _> =
        plain.map(|(name, value)| (name.into(), Variable { value: value.into(), secret: false })).into();
    all.insert("word".into(), Variable { value: "marker".into(), secret: true });
    Options { variables: Some(all), ..Options::default() }
}

fn filled(rest: &str) -> Result<Rendered, String> {
    Files::of(&[("a.yaml", &(object("a") + rest))]).render("", &options(), &Cache::default())
}

fn text(expression: &str) -> Result<Value, String> {
    Ok(filled(&format!("data: {}", json!({"v": expression})))?.manifests[0].value()["data"]["v"].take())
}

#[test]
fn every_form_of_fluxs_syntax_works() {
    let cases = [
        ("$v $${v} $$ $ ${v}", "$v ${v} $ $ shop.eu.example"),
        ("${gone:=a} ${empty:-b} ${gone=c} ${gone:+d} ${gone:?e} ${n:=${gone}} ${gone:=x-${n}}", "a b c d e 3 x-3"),
        ("${#v} ${v:5} ${v:5:2} ${v:99}. ${v:${gone:=-3}} ${UP:0:2}", "15 eu.example eu . ple É"),
        ("${v^} ${v^^} ${UP,} ${UP,,}", "Shop.eu.example SHOP.EU.EXAMPLE éTÉ été"),
        ("${v#*.} ${v##*.} ${v%.*} ${v%%.*} ${v#[r-t]?}", "eu.example example shop.eu shop op.eu.example"),
        (
            r"${v/./-} ${v//./\/} ${v/#shop/a} ${v/%example/b} ${v/#eu/a}",
            "shop-eu.example shop/eu/example a.eu.example shop.eu.b shop.eu.example",
        ),
        ("${lines}", "ab: c"),
    ];
    for (expression, expected) in cases {
        assert_eq!(text(expression).unwrap(), expected);
    }
}

#[test]
fn what_flux_reads_otherwise_than_a_shell_is_refused_unless_read_as_flux() {
    let as_flux = Options { variables: options().variables, ..laid_out(json!({"readAs": "flux"})) };
    let whole = ["${v: -7}", "${v:1:x}", "${v%[a-z]}", "${v#[!a]}", "${v#[}", "${v/#shop/}", "${v/%example}"];
    let cases = whole.map(|it| (it, "shop.eu.example")).into_iter().chain([("${v/e//E}", "shop.Eu.example")]);
    for (expression, expected) in cases {
        assert_says(&text(expression).unwrap_err(), "a.yaml:5: the object has a ${…} that Flux reads otherwise");
        let files = Files::of(&[("a.yaml", &format!("{}spec: {}", object("a"), json!(expression)))]);
        assert_eq!(files.render("", &as_flux, &Cache::default()).unwrap().manifests[0].value()["spec"], expected);
    }
}

#[test]
fn unset_variables_and_bad_expressions_are_errors() {
    assert_says(&text("${HOME}").unwrap_err(), "a.yaml:5: the variable HOME is not set");
    assert_says(&text("${gone:=${other^^}}").unwrap_err(), "the variable other is not set");
    for expression in ["${v-d}", "${v+d}", "${}", "${v", "${v:1:-8}", "${UP:1}", "${v///a}", "${ v }", "${#v:1}"] {
        assert_says(&text(expression).unwrap_err(), "not a valid substitution");
    }
    let doubling = (0..12).fold("${v}".to_owned(), |inner, _| format!("${{v//e/{inner}{inner}}}"));
    assert_says(&text(&doubling).unwrap_err(), "past the limit of 4 MiB");
}

#[test]
fn a_mistake_is_reported_at_its_own_line() {
    let harmless = "data:\n  # ${gone}\n  a: $${gone} ${gone:=x} ${v} # ${gone}\n";
    for (rest, expected) in [
        ("  b: |\n    one\n    two ${gone}\n", "a.yaml:19: the variable gone is not set"),
        ("  b: |\n    # text ${gone}\n", "a.yaml:18: the variable gone is not set"),
        ("  z: ${other}\n  b: ${gone}\n", "a.yaml:18: the variable gone is not set"),
        ("  b: ${v-d}\n", "a.yaml:17: the object has a ${…} that is not a valid"),
    ] {
        let first = object("a") + "data:\n  a: $${gone}\n  b: ${v}\n";
        let text = format!("{first}---\n{}\n{harmless}{rest}", object("b"));
        assert_says(&Files::of(&[("a.yaml", &text)]).render("", &options(), &Cache::default()).unwrap_err(), expected);
    }
}

#[test]
fn a_result_is_read_as_yaml_except_where_only_text_is_valid() {
    let rest = "data: {v: '${n}', w: '${list}'}\nspec:\n  replicas: '${n}'\n  list: ${list}\n  quoted: ${q}${n}${q}\n  ${n}: '*${n}'\n  \
                containers: [{env: [{value: '${n}'}]}]\n";
    let object = filled(rest).unwrap().manifests[0].value();
    assert_eq!(object["data"], json!({"v": "3", "w": "[a, 1]"}));
    let spec =
        json!({"replicas": 3, "list": ["a", 1], "quoted": "3", "3": "*3", "containers": [{"env": [{"value": "3"}]}]});
    assert_eq!(object["spec"], spec);
}

#[test]
fn a_value_that_looks_like_a_number_stays_text_in_selectors_and_references() {
    let spec = |text: Value, number: Value, list: Value, empty: Value| {
        json!({
            "selector": {"a": text, "matchLabels": {"a": text}, "matchExpressions": [{"values": [text]}]},
            "nodeSelector": {"a": text}, "tolerations": [{"value": text, "tolerationSeconds": number}],
            "containers": [{"name": text, "args": list, "volumeMounts": [{"subPath": text}], "ports": [{"hostPort": number}]}],
            "serviceAccountName": text, "storageClassName": empty, "value": number, "shareProcessNamespace": number,
        })
    };
    let written = spec("${line:=3.10}".into(), "${n}".into(), "${list}".into(), "${empty}".into());
    let object = filled(&format!("spec: {written}")).unwrap().manifests[0].value();
    assert_eq!(object["spec"], spec("3.10".into(), 3.into(), json!(["a", 1]), Value::Null));

    let custom =
        "{apiVersion: a.example/v1, kind: A, metadata: {name: a}, spec: {version: '${n}', matchLabels: {a: '${n}'}}}";
    let rendered = Files::of(&[("a.yaml", custom)]).render("", &options(), &Cache::default()).unwrap();
    assert_eq!(rendered.manifests[0].value()["spec"], json!({"version": 3, "matchLabels": {"a": "3"}}));
}

#[test]
fn an_object_can_opt_out() {
    for mark in [
        "labels: {kustomize.toolkit.fluxcd.io/substitute: disabled}",
        "annotations: {espalier.dev/substitute: disabled}",
    ] {
        assert_eq!(filled(&format!("  {mark}\nv: ${{gone}}")).unwrap().manifests[0].value()["v"], "${gone}");
    }
}

#[test]
fn secret_variables_and_what_is_made_of_them_are_concealed() {
    let rendered = filled("v: ${word^^}-${v}").unwrap();
    assert_eq!(rendered.redactor.mask("marker MARKER bWFya2Vy shop.eu.example"), "*** *** *** shop.eu.example");
}

#[test]
fn only_when_read_as_flux_is_a_value_cut_at_what_yaml_takes_for_a_comment() {
    let variables = [("a", " marker #1"), ("b", "it''s"), ("c", "k: v")];
    let variables = Some(variables.map(|(name, it)| (name.into(), Variable { value: it.into(), secret: true })).into());
    let files = Files::of(&[("a.yaml", &(object("a") + "spec: ['${a}', '*${b}', '${c}', \"marker #1\\n${d:=}\\n\"]"))]);
    for (source, expected) in [
        (json!({}), json!([" marker #1", "*it''s", "k: v", "marker #1\n\n"])),
        (json!({"readAs": "flux"}), json!(["marker", "*it's", "k: v", "marker #1\n"])),
    ] {
        let options = Options { variables: variables.clone(), ..laid_out(source) };
        let rendered = files.render("", &options, &Cache::default()).unwrap();
        assert_eq!(rendered.manifests[0].value()["spec"], expected);
        assert!(expected.as_array().unwrap().iter().all(|value| rendered.redactor.is_within(value)));
    }
}
