//! Taking over what Helm, or anything else, has deployed.

use super::*;

/// A chart with passwords, a certificate that two objects share, a checksum, the revision, and hooks.
fn write_chart(w: &World) {
    let tls = r#"{{- $ca := genCA "ca" 30 }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {ca.crt: {{ b64enc $ca.Cert }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trust}
data: {value: {{ printf "mode: %s\n%s" .Values.value $ca.Cert | quote }}}
"#;
    let mut web = deployment("web", 1, "web:1");
    web["spec"]["template"]["metadata"]["annotations"] =
        json!({"roll": "r{{ randAlphaNum 12 }}", "at": "r{{ .Release.Revision }}"});
    web["spec"]["template"]["metadata"]["annotations"]["sum"] =
        "s{{ include `small/templates/word.yaml` . | sha256sum }}".into();
    w.repo.write("templates/word.yaml", LOGIN.replace("login", "word").split("stringData").next().unwrap());
    web["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": 0.5, "memory": "1024Mi"}});
    w.repo.write("templates/login.yaml", LOGIN).write("templates/tls.yaml", tls).write("templates/web.yaml", web);
    let step = hook(config_map("step", "{{ .Values.value }}"), "pre-install,pre-upgrade", "before-hook-creation");
    w.commit("templates/step.yaml", step);
}

fn in_use(w: &World) -> Value {
    let template = &w.get("deployments", "web")["spec"]["template"];
    json!([login(w), w.get("secrets", "tls")["data"], w.value("trust"), template, w.uid("configmaps", "step")])
}

#[test]
fn adopting_an_equal_release_changes_only_marks_and_the_next_upgrade_goes_on_from_it() {
    for (Beside { ours: w, helm, .. }, revision) in Beside::each_helm().zip([1, 2]) {
        write_chart(&w);
        (0..revision).for_each(|_| _ = helm_into(&w, &helm, &w, &[]).ok());
        // Someone has rotated it since.
        w.edit("secrets", "login", json!({"stringData": {"random": "set-by-hand"}}));
        let before = in_use(&w);
        w.sync(&[]).failed().says("Helm release app");
        w.diff(&["--adopt"]).exits(1).never_says("generated");
        w.sync(&["--adopt"]).ok().never_says("hook");
        assert_at_rest(&w);
        assert_eq!(in_use(&w), before);
        w.commit("values.yaml", "value: two\n");
        w.sync(&[]).ok();
        let at = &w.get("deployments", "web")["spec"]["template"]["metadata"]["annotations"]["at"];
        assert_eq!(
            (at, w.value("step"), &login(&w).0),
            (&json!(format!("r{}", revision + 1)), "two".into(), &before[0][0])
        );
    }
}

#[test]
fn nothing_is_generated_anew_when_helms_record_is_gone_or_out_of_date() {
    let w = chart();
    write_chart(&w);
    helm_into(&w, &tools::path("helm"), &w, &[]).ok();
    let (before, record) = (in_use(&w), w.get("secrets", "sh.helm.release.v1.app.v1"));
    w.delete("secrets", "sh.helm.release.v1.app.v1");
    w.sync(&["--adopt"]).ok();
    assert_eq!(in_use(&w), before);
    w.create("secrets", record.with(json!({"metadata": {"resourceVersion": ""}})));
    w.kubectl(&["delete", "secret", "-l", "espalier.dev/ledger"]);
    w.sync_with(json!({"helm": {"values": {"value": "two"}}})).ok();
    assert_eq!((json!(login(&w)), &w.get("secrets", "tls")["data"]), (before[0].clone(), &before[1]));
    assert_eq!(w.value("trust"), before[2].as_str().unwrap().replace("mode: one", "mode: two"));
}

#[test]
fn adopting_with_other_values_is_an_upgrade() {
    let w = chart();
    write_chart(&w);
    w.commit("templates/seen.yaml", printing("seen", ".Release.IsUpgrade"));
    helm_into(&w, &tools::path("helm"), &w, &["--set", "value=old"]).ok();
    let (kept, _) = login(&w);
    w.diff(&["--adopt"]).exits(1).says("generated anew");
    w.sync(&["--adopt"]).ok();
    assert_eq!((w.value("seen"), w.value("step"), login(&w).0), ("true".into(), "one".into(), kept));
}

#[test]
fn what_only_the_helm_release_has_is_listed_and_left() {
    let w = chart();
    w.repo.write("templates/login.yaml", LOGIN).write("templates/old.yaml", config_map("old", "1"));
    helm_into(&w, &tools::path("helm"), &w, &[]).ok();
    let passwords = login(&w);
    w.repo.remove("templates/old.yaml").commit();
    w.diff(&["--adopt"]).exits(1).says("the Helm release has it");
    w.sync(&["--adopt"]).ok().did("keep", "old");
    assert!(w.exists("configmaps", "old") && login(&w) == passwords);
}

#[test]
fn what_an_earlier_install_has_kept_does_not_make_an_upgrade() {
    let w = chart();
    w.repo.write("templates/kept.yaml", config_map("kept", "1").annotated("helm.sh/resource-policy", "keep"));
    w.commit("templates/seen.yaml", printing("seen", ".Release.IsInstall"));
    w.sync(&[]).ok();
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).ok();
    w.sync(&[]).ok();
    assert_eq!(w.value("seen"), "true");
}

#[test]
fn a_release_that_has_more_than_the_chart_now_renders_is_upgraded() {
    let w = chart();
    w.repo.write("templates/step.yaml", hook(config_map("step", "ran"), "pre-upgrade", "before-hook-creation"));
    w.commit(
        "templates/app.yaml",
        VALUE.replace("\ndata: {", "\ndata: { {{ if .Values.debug }}debug: 'on', {{ end }}"),
    );
    helm_into(&w, &tools::path("helm"), &w, &["--set", "debug=true"]).ok();
    w.sync(&["--adopt"]).ok();
    assert_eq!(w.value("step"), "ran");
}

#[test]
fn a_few_objects_made_beforehand_or_another_release_name_make_an_install() {
    let w = chart();
    w.create("secrets", secret("login", json!({"random": "prepared"})));
    w.repo.write(
        "templates/app.yaml",
        printing("{{ .Release.Name }}", ".Release.IsInstall")
            .replace("{name: {{ .Release.Name }}}", "{name: '{{ .Release.Name }}'}"),
    );
    w.repo.write("templates/more.yaml", config_map("more-{{ .Release.Name }}", "1"));
    w.commit("templates/login.yaml", LOGIN);
    w.sync(&[]).ok();
    assert_eq!((w.value("app"), login(&w).1), ("true".into(), base64("prepared").into()));
    w.repo.remove("templates/login.yaml").commit();
    w.sync_with(json!({"helm": {"releaseName": "other"}, "maxPrune": "100%"})).ok();
    assert_eq!(w.value("other"), "true");
}
