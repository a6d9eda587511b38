//! Runs Go templates with the real Helm 3 and Helm 4.

use super::*;
use espalier_lab::tools;
use std::path::Path;
use std::time::Duration;

pub fn go_templates_with(
    helm: &Path,
    templates: &[(&str, &Value)],
    options: &[String],
) -> Result<Vec<String>, SyncError> {
    let deadline = Instant::now() + Duration::from_secs(300);
    run(templates, options, deadline, |scratch| Ok(Program::at("helm", helm, scratch)))
}

const SECRET: &str = "hunter2";

fn parameters() -> Value {
    json!({
        "name": "My_Shop.EU", "none": null, "off": false, "count": 3, "large": 1000000, "secret": SECRET,
        "code": "{{ fail \"run\" }}", "list": ["a", "b"], "path": {"basename": "cart", "segments": ["apps", "cart"]},
        "metadata": {"labels": {"env": "prod"}}, "branch": "feature/Add a very.long thing",
    })
}

#[track_caller]
fn assert_renders(option: &str, cases: &[(&str, &str)]) {
    let parameters = parameters();
    let templates: Vec<_> = cases.iter().map(|(template, _)| (*template, &parameters)).collect();
    for helm in [tools::helm_3(), tools::path("helm")] {
        let results = go_templates_with(&helm, &templates, &[format!("missingkey={option}")]).unwrap();
        for ((template, expected), result) in cases.iter().zip(results) {
            assert_eq!(result, *expected, "{template} with missingkey={option} and {}", helm.display());
        }
    }
}

#[test]
fn templates_have_go_and_sprig_and_argos_functions_under_every_option() {
    let cases = [
        ("", ""),
        ("\u{feff} a\n", "\u{feff} a\n"),
        ("{{.name}}-{{ $.path.basename | upper }}-{{ index .path.segments 0 }}", "My_Shop.EU-CART-apps"),
        ("{{ .count }} {{ .large }} {{ .off }} {{ .none }} {{ 1.5 }} {{-1}}", "3 1e+06 false <no value> 1.5 -1"),
        ("{{ .code }}", "{{ fail \"run\" }}"),
        ("a {{- /* }} lookup */ -}} b {{- \"}} \\\" env\" -}}\n c{{`{{.x}}`}}{{ '}' }}", "ab}} \" envc{{.x}}125"),
        ("{{ range $i, $x := .list }}{{ if $i }},{{ else if .  }}>{{ end }}{{ $x }}{{ end }}", ">a,b"),
        ("{{ $p := .path }}{{ with $p }}{{ .basename }}{{ end }}{{ $p = dict \"a\" 1 }}{{ $p.a }}", "cart1"),
        ("{{ define \"x\" }}<{{ .basename }}>{{ end }}{{ template \"x\" .path }}", "<cart>"),
        ("{{ block \"x\" .name }}[{{ . }}]{{ end }}", "[My_Shop.EU]"),
        ("{{ (semver \"1.2.3\").Minor }} {{ (toDate \"2006\" \"2020\").Format \"06\" }}", "2 20"),
        ("{{ (split \"_\" .name)._1 }} {{ (dict \"a\" .path).a.basename }}", "Shop.EU cart"),
        ("{{ normalize .name }} {{ .branch | normalize | upper }}", "my-shop.eu FEATURE-ADD-A-VERY.LONG-THING"),
        ("{{ slugify .branch }} {{ .branch | slugify 15 }}", "feature-add-a-very-long-thing feature-add-a"),
        (
            "{{ slugify 15 false .branch }} {{ slugify 4 .branch }} {{ slugify 7 .branch }}",
            "feature-add-a-v feat feature",
        ),
        ("{{ toYaml .path }}", "basename: cart\nsegments:\n- apps\n- cart"),
        ("{{ (fromYaml \"a: b\").a }} {{ \"[x, z]\" | fromYamlArray | last }} {{ fromYamlArray \"\" }}", "b z []"),
        ("{{ fromJson \"[1]\" }} {{ (fromJson `{\"a\":2}`).a }} {{ fromJson \"\" | default 0 }}", "[1] 2 0"),
        ("{{ index .metadata.labels \"env\" }}{{ index .metadata.labels \"zone\" | lower }}", "prod"),
        ("{{ dig \"a\" \"b\" \"c\" . }} {{ .none | default \"d\" }} {{ index . \"e\" }}", "c d <no value>"),
        ("{{ if and (hasKey . \"zone\") .zone.name }}a{{ else }}b{{ end }}", "b"),
    ];
    ["default", "zero", "error"].iter().for_each(|option| assert_renders(option, &cases));
}

#[test]
fn a_missing_key_gives_what_its_option_says() {
    assert_renders("default", &[("{{ .a }} {{ .a.b.c }} {{ .a.b | default 1 }}", "<no value> <no value> 1")]);
    assert_renders("zero", &[("{{ .a }}[{{ .metadata.labels.zone }}]", "<no value>[]")]);
}

#[test]
fn an_error_names_the_action_and_no_parameter() {
    let parameters = parameters();
    for helm in [tools::helm_3(), tools::path("helm")] {
        for (action, reason) in [
            ("{{ .path.zone | default 1 }}", "there is no parameter zone, and missingkey=error is set"),
            ("{{ (index . \"zone\").name }}", "there is no parameter name"),
            ("{{ name }}", "there is no function name; a parameter is written .name"),
            ("{{ lookup \"v1\" \"Secret\" \"\" \"\" }}", "there is no function lookup"),
            ("{{ print (tpl .code .) }}", "there is no function tpl"),
            ("{{ env \"HOME\" }}", "there is no function env"),
            ("{{ .Files.Get \"Chart.yaml\" }}", "a value that is missing"),
            ("{{ template \"espalier/normalize\" . }}", "the template that it names is not defined"),
            ("{{ fail .secret }}", "it calls fail"),
            ("{{ mustToDate \"2006\" .secret }}", "a function refused its arguments"),
            ("{{ fromYaml .secret }}", "not YAML"),
            ("{{ fromYamlArray .secret }}", "not YAML"),
            ("{{ normalize .count }}", "wrong type"),
            ("{{ if .secret }}", "an {{ end }} is missing"),
            ("{{ .a-b }}", "its syntax is wrong"),
            ("{{ (.name }}", "is not closed"),
        ] {
            let template = format!("a: {{{{ `\n` }}}}{{{{ .name }}}}\nb: {SECRET} {action}\n");
            let templates = [("{{ .name }}", &parameters), (&template, &parameters)];
            let error = go_templates_with(&helm, &templates, &["missingkey=error".into()]).unwrap_err().message;
            let is_right = error.contains(&format!("fails at {action}: ")) && error.contains(reason);
            assert!(is_right && !error.contains(SECRET), "{error} with {}", helm.display());
        }
    }
    assert!(go_templates(&[], &["strict".into()], Instant::now()).unwrap_err().message.contains("goTemplateOptions"));
}

#[test]
fn any_parameter_comes_back_as_it_went_in() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = ["{{", "}}", ".a", "\"", "\\", "\n", "\r", "---", "<no value>", ";", ",", "é", "\0", " ", "\u{2028}"];
    let mut text = || (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    let texts: Vec<_> = (0..500).map(|_| text()).collect();
    let parameters: Vec<_> = texts.iter().map(|text| json!({"a": text})).collect();
    let templates: Vec<_> = parameters.iter().map(|it| ("{{ .a }}", it)).collect();
    for helm in [tools::helm_3(), tools::path("helm")] {
        assert_eq!(go_templates_with(&helm, &templates, &[]).unwrap(), texts);
    }
}

#[test]
fn no_template_makes_the_rewriting_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    let pieces: Vec<_> =
        "{{~{{ ~}}~ -}}~{{- ~(~)~.~.a~$~\"~`~'~\\~|~:=~ ~/*~*/~é~define~index~.values~1".split('~').collect();
    let rewritten = (0..20_000).filter(|_| {
        let template: String = (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        rewrite::rewrite(&format!("{{{{{template}}}}}"), 0, MissingKey::Error).is_ok()
    });
    assert!(rewritten.count() > 1000);
    assert!(rewrite::rewrite(&format!("{{{{{}", "(".repeat(100_000)), 0, MissingKey::Error).is_err());
}

#[test]
fn a_chain_of_fields_is_no_longer_than_values_are_deep() {
    let refusal =
        |fields| rewrite::rewrite(&format!("{{{{ {} }}}}", ".a".repeat(fields)), 0, MissingKey::Invalid).err();
    assert_eq!(refusal(100), None);
    assert!(refusal(500_000).unwrap().ends_with("past the limit of 100"));
}
