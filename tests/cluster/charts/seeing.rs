//! What templates see.

use super::*;

#[test]
fn the_operation_and_the_revision_are_helms_in_subcharts_too() {
    for both in Beside::each_helm() {
        let (w, facts) = (&both.ours, "list .Release.IsInstall .Release.IsUpgrade (add .Release.Revision 10) | toJson");
        w.repo.write("templates/facts.yaml", printing("facts", facts));
        w.repo.write("charts/part/Chart.yaml", "apiVersion: v2\nname: part\nversion: 1.0.0\n");
        w.repo.write("charts/part/templates/deep/down/facts.yaml", printing("part", facts));
        for (value, seen) in [("one", "[true,false,11]"), ("two", "[false,true,12]"), ("one", "[false,true,13]")] {
            w.repo.write("values.yaml", format!("value: {value}\n"));
            both.release();
            assert_eq!([w.value("facts"), w.value("part")], [seen; 2]);
            assert_at_rest(w);
        }
    }
}

#[test]
fn the_capabilities_are_the_clusters_and_not_helms_own_list() {
    // Other tests add and remove kinds of their own meanwhile.
    let built_in = r#"{{- $all := list .Capabilities.KubeVersion.Version .Capabilities.KubeVersion.Minor }}
{{- range .Capabilities.APIVersions }}{{ if regexMatch "^([a-z0-9]+|[a-z.]+\\.k8s\\.io)(/|$)" . }}
{{- if not (contains "metrics" .) }}{{ $all = append $all . }}{{ end }}{{ end }}{{ end }}
"#;
    for both in Beside::each_helm() {
        both.ours
            .repo
            .write("templates/apis.yaml", built_in.to_owned() + &printing("apis", "sortAlpha $all | join \" \""));
        both.release();
        let apis = both.ours.value("apis");
        assert!(apis.contains("apps/v1/Scale") && !apis.contains("policy/v1beta1"), "{apis}");
    }
}

#[test]
fn the_crds_of_subcharts_that_are_on_are_served_already_and_the_others_are_not() {
    for both in Beside::each_helm() {
        let w = &both.ours;
        let needs =
            ["on", "off"].map(|name| json!({"name": name, "version": "1.0.0", "condition": format!("{name}.enabled")}));
        w.repo.write(
            "Chart.yaml",
            json!({"apiVersion": "v2", "name": "small", "version": "1.0.0", "dependencies": needs}).to_string(),
        );
        w.repo.write("values.yaml", "{value: one, 'off': {enabled: false}}");
        for name in ["on", "off"] {
            let group = format!("{name}.{}", w.group());
            w.repo.write(
                &format!("charts/{name}/Chart.yaml"),
                format!("apiVersion: v2\nname: '{name}'\nversion: 1.0.0\n"),
            );
            w.repo.write(&format!("charts/{name}/crds/widget.yaml"), widget_crd(&group, &["v1"]));
            let has = format!(".Capabilities.APIVersions.Has \"{group}/v1/Widget\"");
            w.repo.write(&format!("templates/{name}.yaml"), printing(&format!("is-{name}"), &has));
        }
        let own = format!("len (lookup \"on.{}/v1\" \"Widget\" .Release.Namespace \"\").items", w.group());
        w.repo.write("templates/own.yaml", printing("own", &own)).commit();
        w.sync(&[]).ok();
        assert_eq!(["is-on", "is-off", "own"].map(|name| w.value(name)), ["true", "false", "0"]);
        // Helm 4 would fight over the CRD's fields, which is not what is compared here.
        helm_into(&both.helms, &both.helm, w, &["--skip-crds"]).ok();
        both.assert_alike();
    }
}

#[test]
fn lookup_finds_the_charts_own_crds_at_its_install() {
    for both in Beside::each_helm() {
        let w = &both.ours;
        let name = format!("widgets.{}", w.group());
        let lookup =
            |name: &str| format!(r#"(lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "{name}")"#);
        let listed = format!(r#"(regexFindAll "\"name\":\"{name}\"" (toJson {}.items) -1 | len)"#, lookup(""));
        w.repo.write("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0\n");
        w.repo.write("crds/widget.yaml", widget_crd(&w.group(), &["v1"]));
        w.repo.write("templates/got.yaml", printing("got", &format!("{}.status.acceptedNames.kind", lookup(&name))));
        w.repo.write("templates/listed.yaml", printing("listed", &listed));
        w.commit("templates/other.yaml", printing("other", &format!("(len {})", lookup("absent.example.com"))));
        w.sync(&[]).ok();
        assert_eq!(["got", "listed", "other"].map(|name| w.value(name)), ["Widget", "1", "0"]);
        helm_into(&both.helms, &both.helm, w, &["--skip-crds"]).ok();
        both.assert_alike();
    }
}

#[test]
fn a_charts_own_copy_of_a_crd_wins_and_lookup_finds_none_of_a_subchart_that_is_off() {
    let w = world();
    let lookup =
        |group: &str| format!(r#"(lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "widgets.{group}")"#);
    let unused = format!("off.{}", w.group());
    let needs = [json!({"name": "off", "version": "1.0.0", "condition": "off.enabled"})];
    let about = json!({"apiVersion": "v2", "name": "small", "version": "1.0.0", "dependencies": needs});
    w.repo.write("Chart.yaml", about.to_string()).write("values.yaml", "{'off': {enabled: false}}");
    w.repo.write("crds/widget.yaml", widget_crd(&w.group(), &["v1"]));
    for (name, crd) in [("on", widget_crd(&w.group(), &["v2"])), ("off", widget_crd(&unused, &["v1"]))] {
        w.repo
            .write(&format!("charts/{name}/Chart.yaml"), format!("{{apiVersion: v2, name: '{name}', version: 1.0.0}}"));
        w.repo.write(&format!("charts/{name}/crds/widget.yaml"), crd);
    }
    let own = lookup(&w.group());
    w.repo.write(
        "templates/guard.yaml",
        format!("{{{{ if {} }}}}{{{{ fail \"it is off\" }}}}{{{{ end }}}}", lookup(&unused)),
    );
    w.repo.write("templates/version.yaml", printing("version", &format!("(first {own}.spec.versions).name")));
    w.commit("templates/default.yaml", printing("default", &format!("{own}.spec.conversion.strategy")));
    w.sync(&[]).ok();
    assert_eq!([w.value("version"), w.value("default")], ["v1", "None"]);
    let version = w.kubectl(&["get", "crd", &format!("widgets.{}", w.group()), "-o=jsonpath={.spec.versions[*].name}"]);
    assert_eq!(version, "v1");
}

#[test]
fn lookup_finds_no_crd_that_is_skipped() {
    let w = chart();
    let found = format!(r#"lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "widgets.{}""#, w.group());
    w.repo.write("crds/widget.yaml", widget_crd(&w.group(), &["v1"]));
    w.commit("templates/guard.yaml", format!(r#"{{{{ if {found} }}}}{{{{ fail "it is skipped" }}}}{{{{ end }}}}"#));
    w.sync_with(json!({"helm": {"crds": "skip"}})).ok().did("create", "app");
}

#[test]
fn a_chart_sees_the_kinds_that_the_rest_of_its_source_defines() {
    let w = world();
    let has = format!(".Capabilities.APIVersions.Has \"{}/v1\"", w.group());
    w.repo
        .write("web/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n")
        .write("crd.yaml", widget_crd(&w.group(), &["v1"]));
    w.repo
        .write("web/templates/a.yaml", printing("has", &has))
        .write("web/templates/b.yaml", widget(&w.group(), "b"))
        .commit();
    w.sync(&[]).ok().did("create", "b");
    assert_eq!(w.value("has"), "true");
}

#[test]
fn lookup_gets_and_lists_as_under_helm() {
    for both in Beside::each_helm() {
        let lookups = [
            r#"(lookup "v1" "ConfigMap" .Release.Namespace "source").data.value"#,
            r#"lookup "v1" "ConfigMap" .Release.Namespace "absent" | toJson"#,
            r#"(first (lookup "v1" "Service" .Release.Namespace "").items).kind"#,
            r#"(lookup "v1" "Namespace" "ignored" "default").metadata.name"#,
            r#"(lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "system:basic-user").kind"#,
            r#"lookup "v1" "ConfigMap" "no-such-namespace" "source" | toJson"#,
        ];
        for (at, lookup) in lookups.iter().enumerate() {
            both.ours.repo.write(&format!("templates/{at}.yaml"), printing(&format!("found-{at}"), lookup));
        }
        for w in [&both.ours, &both.helms] {
            _ = (w.create("configmaps", config_map("source", "there")), w.create("services", service("web")));
        }
        both.release();
        assert_eq!(["found-0", "found-2"].map(|name| both.ours.value(name)), ["there", "Service"]);
    }
}

#[test]
fn a_chart_knows_its_own_objects_by_helms_marks() {
    let marks = r#"lookup "v1" "ConfigMap" .Release.Namespace "app" | dig "metadata" "annotations" dict"#;
    let own = format!(r#"eq (get ({marks}) "meta.helm.sh/release-name") .Release.Name"#);
    for both in Beside::each_helm() {
        both.ours.repo.write("templates/own.yaml", printing("own", &own));
        for (value, is_own) in [("one", "false"), ("two", "true")] {
            both.ours.repo.write("values.yaml", format!("value: {value}\n"));
            both.release();
            assert_eq!(both.ours.value("own"), is_own);
        }
    }
}

#[test]
fn lookup_reads_as_the_syncs_account_and_a_refusal_is_no_absence() {
    let (w, other) = (chart(), world());
    other.create("configmaps", config_map("source", "marker"));
    w.create("serviceaccounts", manifest("v1", "ServiceAccount", "deployer"));
    let (account, spec) =
        (format!("system:serviceaccount:{}:deployer", w.ns), json!({"serviceAccountName": "deployer"}));
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]);
    w.grant(&account, &w.ns, rules.clone());
    let lookup = format!("lookup \"v1\" \"ConfigMap\" \"{}\" \"source\" | dig \"data\" \"value\" \"none\"", other.ns);
    w.commit("templates/app.yaml", printing("app", &lookup));
    w.sync_with(spec.clone()).failed().says("forbidden").says("templates/app.yaml").never_says("marker");
    w.grant(&account, &other.ns, rules);
    w.sync_with(spec).ok();
    assert_eq!(w.value("app"), "marker");
}

#[test]
fn helm_holds_no_credential_and_its_endpoint_only_reads() {
    let w = chart();
    w.repo.commit();
    let (log, curl) = (w.home.join("answers"), tools::path("curl"));
    // In Helm's place, this tries what a Helm that had been tampered with could.
    let script = format!(
        r#"#!/bin/sh
if [ "$1" = template ]; then
  url=$(sed 's/.*"server":"\([^"]*\)".*/\1/' "$KUBECONFIG"); maps=api/v1/namespaces/{ns}/configmaps
  ask() {{ '{curl}' -s -o /dev/null -w '%{{http_code}} ' "$@" >> '{log}'; }}
  ask "$url/$maps"; ask -d '{{}}' "$url/$maps"; ask -X DELETE "$url/$maps/app"; ask "${{url%/*}}/wrong/$maps"
  ask "$url/api/v1/namespaces/{ns}/services/web/proxy"; ask "$url/logs"
  cp "$KUBECONFIG" '{log}.kubeconfig'
fi
exec '{helm}' "$@"
"#,
        ns = w.ns,
        curl = curl.display(),
        log = log.display(),
        helm = tools::path("helm").display()
    );
    put_first_on_path(&w, &script);
    w.sync(&[]).ok();
    assert_eq!(std::fs::read_to_string(&log).unwrap(), "200 405 405 401 404 404 ");
    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(log.with_extension("kubeconfig")).unwrap()).unwrap();
    let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap();
    assert!(server.starts_with("http://127.0.0.1:") && kubeconfig["users"].is_null(), "{kubeconfig}");
}

#[test]
fn what_lookup_reads_from_a_secret_is_masked_in_any_later_process_too() {
    let w = chart();
    w.create("secrets", secret("outer", json!({"word": "marker-word", "unused": "other-word"})));
    let word = r#"(lookup "v1" "Secret" .Release.Namespace "outer").data.word | b64dec"#;
    w.commit("templates/url.yaml", printing("url", &format!("printf \"db://app:%s@db\" ({word})")));
    w.diff(&[]).exits(1).says("db://app:***@db").never_says("marker");
    w.sync(&[]).ok();
    w.edit("configmaps", "url", json!({"data": {"value": "edited"}}));
    w.diff(&[]).exits(1).says("***").never_says("marker");
    w.commit("templates/url.yaml", format!("{{{{ fail ({word}) }}}}"));
    w.sync(&[]).failed().says("templates/url.yaml").never_says("marker");
}

#[test]
fn helm_is_told_every_kind_in_one_answer_if_it_accepts_that() {
    let w = chart();
    w.repo.commit();
    let log = w.home.join("answers");
    let script = format!(
        r#"#!/bin/sh
if [ "$1" = template ]; then
  url=$(sed 's/.*"server":"\([^"]*\)".*/\1/' "$KUBECONFIG")
  aggregated='application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList'
  for accept in "$aggregated,application/json" application/json; do
    '{curl}' -s -w '\n' -H "Accept: $accept" "$url/apis" >> '{log}'
  done
fi
exec '{helm}' "$@"
"#,
        curl = tools::path("curl").display(),
        log = log.display(),
        helm = tools::path("helm").display()
    );
    put_first_on_path(&w, &script);
    w.sync(&[]).ok();
    let answers = std::fs::read_to_string(&log).unwrap();
    let kinds: Vec<_> =
        answers.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["kind"].take()).collect();
    assert_eq!(kinds, ["APIGroupDiscoveryList", "APIGroupList"]);
}
