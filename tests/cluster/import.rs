//! `espalier import`, and moving in with what it prints.

use espalier_lab::*;

use crate::artifacts::Registry;
use crate::world;

fn crd(group: &str, kind: &str, plural: &str) -> Value {
    let mut crd = widget_crd(group, &["v1"]).with(json!({"metadata": {"name": format!("{plural}.{group}")}}));
    crd["spec"]["names"] = json!({"kind": kind, "plural": plural});
    crd
}

#[test]
fn a_kustomization_of_the_cluster_is_observed_and_then_adopted() {
    let w = world();
    w.commit("prod/a.yaml", config_map("a", "new"));
    let crds = [
        crd("source.toolkit.fluxcd.io", "GitRepository", "gitrepositories"),
        crd("kustomize.toolkit.fluxcd.io", "Kustomization", "kustomizations"),
        crd("helm.toolkit.fluxcd.io", "HelmRelease", "helmreleases"),
    ];
    w.kubectl_with(&["apply", "-f", "-"], crds.clone());
    w.kubectl_with(&["wait", "--for", "condition=Established", "-f", "-"], crds);
    let repository = json!({"url": w.document("app", json!({}))["spec"]["source"]["repo"], "ref": {"branch": "main"}});
    let kustomization =
        json!({"sourceRef": {"kind": "GitRepository", "name": "shop"}, "path": "./prod", "prune": true});
    for (api_version, kind, plural, spec) in [
        ("source.toolkit.fluxcd.io/v1", "GitRepository", "gitrepositories", repository),
        ("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations", kustomization),
        ("helm.toolkit.fluxcd.io/v1", "HelmRelease", "helmreleases", json!({})),
    ] {
        w.create(&format!("{api_version}/{plural}"), manifest(api_version, kind, "shop").with(json!({"spec": spec})));
    }
    let marks = json!({"kustomize.toolkit.fluxcd.io/name": "shop", "kustomize.toolkit.fluxcd.io/namespace": w.ns});
    w.create("configmaps", config_map("a", "old").with(json!({"metadata": {"labels": marks}})));
    let (uid, mark) = (w.uid("configmaps", "a"), w.mark());

    let observing = w.run(&["import", "--from-cluster", "-n", &w.ns]).ok().says("HelmRelease/").says("mode: observe");
    w.run(&["sync", "--once", "--config", &w.config(observing.out)]).says("ConfigMap");
    assert!(w.writes(mark).is_empty(), "{:#?}", w.writes(mark));

    let adopting = w.run(&["import", "--from-cluster", "-n", &w.ns, "--adopt"]).ok();
    w.run(&["sync", "--once", "--config", &w.config(adopting.out)]).ok();
    assert_eq!((w.value("a"), w.uid("configmaps", "a")), ("new".into(), uid));
}

#[test]
fn a_folder_is_searched_and_a_file_that_cannot_be_read_is_named() {
    let w = world();
    let source = json!({"repoURL": "https://git.example/shop.git", "path": "prod", "new\nkind: Evil": 1});
    let application = manifest("argoproj.io/v1alpha1", "Application", "shop").with(json!({"spec": {"source": source}}));
    let file = w.write("apps/deep/shop.YML", format!("\u{feff}{application}\r\n"));
    let template = w.write("apps/templates/app.yaml", "apiVersion: argoproj.io/v1alpha1\n{{- if .Values.on }}\na: [");
    w.write("apps/templates/other.yaml", "{{- end }}: [");

    let folder = file.trim_end_matches("/deep/shop.YML");
    let run = w.run(&["import", folder]).ok().says("templates/app.yaml").never_says("other.yaml");
    assert!(!run.out.contains("\nkind: Evil"), "{}", run.out);
    let printed = w.espalier(&["import", "-o", "json"]).stdin(application).run().ok().json();
    assert_eq!(printed["syncs"][0]["metadata"], json!({"name": "shop", "namespace": "argocd"}));

    w.run(&["import", &template]).failed().says("app.yaml:");
    w.espalier(&["import"]).stdin(config_map("a", "1")).run().failed().says("no Sync was made");
    let unusable = w.espalier(&["import", "-o", "json"]).stdin(helm_release(json!({}))).run().failed();
    assert!(unusable.err.contains("may be only a patch"), "{}", unusable.err);
}

fn adopting_syncs(w: &World, objects: impl IntoIterator<Item = Value>) -> String {
    let input: String = objects.into_iter().map(|object| format!("---\n{object}\n")).collect();
    w.espalier(&["import", "--adopt", "-n", &w.ns]).stdin(input).run().ok().says("adopt: true").out
}

fn adopt(w: &World, objects: impl IntoIterator<Item = Value>) -> Run {
    w.run(&["sync", "--once", "--config", &w.config(adopting_syncs(w, objects))])
}

#[test]
fn an_imported_application_applies_what_argo_cd_would_and_refuses_what_it_cannot() {
    let w = world();
    w.repo.write("app/drafts/b.yaml", config_map("b", "1")).write(".sourceignore", "a.yaml");
    w.commit("app/a.yaml", config_map("a", "1"));
    let spec = json!({
        "source": {"repoURL": w.repo.url(), "path": "app"},
        "destination": {"name": "in-cluster", "namespace": w.ns},
        "syncPolicy": {"automated": {"selfHeal": true}},
    });
    let application = manifest("argoproj.io/v1alpha1", "Application", "shop").with(json!({"spec": spec}));
    adopt(&w, [application.clone()]).ok().never_says("/b");
    assert_eq!(w.value("a"), "1");
    w.commit("app/.argocd-source.yaml", "plugin: {name: other}");
    adopt(&w, [application]).failed().says("app/.argocd-source.yaml: plugin");
}

#[test]
fn an_imported_kustomization_substitutes_only_once_it_has_a_variable() {
    let w = world();
    w.commit("a.yaml", config_map("a", "$$ ${stage:=dev}"));
    let spec = json!({
        "sourceRef": {"kind": "GitRepository", "name": "shop"},
        "postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "vars", "optional": true}]},
    });
    let repository = json!({"url": w.repo.url(), "ref": {"branch": "main"}});
    let objects = [
        manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "shop").with(json!({"spec": repository})),
        manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "shop").with(json!({"spec": spec})),
    ];
    adopt(&w, objects.clone()).ok();
    assert_eq!(w.value("a"), "$$ ${stage:=dev}");
    w.create("configmaps", config_map("vars", "any"));
    adopt(&w, objects).ok();
    assert_eq!(w.value("a"), "$ dev");
}

const LOGIN: &str =
    "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {word: {{ randAlphaNum 24 }}}\n";

/// Commits the chart `charts/web`, which has a generated password, a hook, and a ConfigMap named after the release.
fn commit_chart(w: &World) -> String {
    let hook = config_map("step", "1").annotated("helm.sh/hook", "pre-install,pre-upgrade");
    w.repo.write("charts/web/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    w.repo.write("charts/web/values.yaml", "{size: small, colour: red, shape: round}");
    w.repo.write("charts/web/templates/login.yaml", LOGIN).write("charts/web/templates/step.yaml", hook);
    let value = "{{ .Values.size }} {{ .Values.colour }} {{ .Values.shape }} {{ .Release.Revision }}";
    w.commit("charts/web/templates/app.yaml", config_map("{{ .Release.Name }}", value));
    w.repo.path.join("charts/web").display().to_string()
}

fn flux_source(kind: &str, spec: Value) -> Value {
    manifest("source.toolkit.fluxcd.io/v1", kind, "shop").with(json!({"spec": spec}))
}

fn helm_release(spec: Value) -> Value {
    manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "shop").with(json!({"spec": spec}))
}

/// Serves a chart repository that holds the chart in `folder`.
fn serve_chart(w: &World, folder: &str) -> Server {
    let (helm, root) = (tools::path("helm"), w.home.join("served"));
    w.tool(&helm, &["package", folder, "--destination"]).args([&root]).run().ok();
    w.tool(&helm, &["repo", "index"]).args([&root]).run().ok();
    Server::http(move |request| match std::fs::read(root.join(request.path.trim_start_matches('/'))) {
        Ok(content) => Reply::new(200, content),
        Err(_) => Reply::new(404, ""),
    })
}

#[test]
fn a_helm_release_is_adopted_unchanged_and_then_upgraded() {
    let w = world();
    let folder = commit_chart(&w);
    let charts = serve_chart(&w, &folder);
    // This is the name that Flux gives a release with a target namespace.
    let name = format!("{}-shop", w.ns);
    let install = ["upgrade", "--install", &name, &folder, "-n", &w.ns, "--set", "size=large,colour=blue"];
    (0..3).for_each(|_| _ = w.tool(tools::path("helm"), &install).run().ok());
    w.create("secrets", secret("settings", json!({"chart": "{size: medium, colour: blue}"})));
    let objects = |size: &str| {
        let release = helm_release(json!({
            "chart": {"spec": {"chart": "web", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": "shop"}}},
            "targetNamespace": w.ns,
            "valuesFrom": [
                {"kind": "Secret", "name": "settings", "valuesKey": "chart"},
                {"kind": "Secret", "name": "settings", "valuesKey": "absent", "optional": true},
                {"kind": "ConfigMap", "name": "absent", "optional": true},
            ],
            "values": {"size": size},
        }));
        [flux_source("HelmRepository", json!({"url": charts.url})), release]
    };
    let in_use = || json!([w.uid("configmaps", &name), w.uid("configmaps", "step"), w.get("secrets", "login")["data"]]);
    let before = in_use();

    adopt(&w, objects("large")).ok().says("helmrelease.shop");
    assert_eq!((w.value(&name), in_use()), ("large blue round 3".into(), before));
    assert!(w.get("configmaps", &name)["metadata"]["annotations"]["meta.helm.sh/release-name"].is_null());

    adopt(&w, objects("huge")).ok();
    assert_eq!(w.value(&name), "huge blue round 4");
}

fn flux_labels(tool: &str, namespace: &str, name: &str) -> Value {
    let key = |part: &str| format!("{tool}.toolkit.fluxcd.io/{part}");
    json!({"labels": {key("name"): name, key("namespace"): namespace}})
}

/// A HelmRelease of the chart `charts/web` in Git, and its source.
fn release_from_git(w: &World, values_files: &[&str]) -> [Value; 2] {
    let source = json!({"kind": "GitRepository", "name": "shop"});
    let chart = json!({"chart": "./charts/web", "sourceRef": source, "reconcileStrategy": "Revision", "valuesFiles": values_files});
    let repository = flux_source("GitRepository", json!({"url": w.repo.url(), "ref": {"branch": "main"}}));
    let crds = json!({"crds": "CreateReplace"});
    [repository, helm_release(json!({"chart": {"spec": chart}, "install": crds, "upgrade": crds}))]
}

#[test]
fn a_release_whose_values_files_flux_baked_into_the_chart_keeps_its_password() {
    let w = world();
    w.repo.write("env/prod.yaml", "size: large");
    w.repo.write("charts/web/templates/version.yaml", config_map("version", "{{ .Chart.Version }}"));
    let folder = commit_chart(&w);
    // Flux packages the chart with the files as its defaults and a suffix on its version, and labels the objects.
    let helm = tools::path("helm");
    w.repo.write("charts/web/values.yaml", "{size: large, colour: red, shape: round}");
    w.tool(&helm, &["package", &folder, "--version", "1.0.0+1"]).run().ok();
    w.repo.write("charts/web/values.yaml", "{size: small, colour: red, shape: round}");
    w.tool(&helm, &["install", "shop", "web-1.0.0+1.tgz", "-n", &w.ns]).run().ok();
    let labels = json!({"metadata": flux_labels("helm", &w.ns, "shop")}).to_string();
    for object in ["secret/login", "configmap/shop", "configmap/version"] {
        w.kubectl(&["patch", object, "-n", &w.ns, "--field-manager", "helm-controller", "-p", &labels]);
    }
    let password = w.get("secrets", "login")["data"].take();

    let objects = release_from_git(&w, &["charts/web/values.yaml", "env/prod.yaml"]);
    let unadopting = w.config(adopting_syncs(&w, objects.clone()).replace("adopt: true", "adopt: false"));
    w.run(&["sync", "--once", "--config", &unadopting]).failed().says("commit suspend: true to the HelmRelease");

    adopt(&w, objects).ok();
    assert_eq!([w.value("version"), w.value("shop")], ["1.0.0+1", "large red round 1"]);
    assert_eq!(w.get("secrets", "login")["data"], password);
}

#[test]
fn adoption_takes_a_charts_crd_only_from_its_own_release() {
    let w = world();
    let of_helm = json!({"annotations": {"meta.helm.sh/release-name": "crds", "meta.helm.sh/release-namespace": w.ns}});
    let tracking = format!("crds:apiextensions.k8s.io/CustomResourceDefinition:/widgets.argo.{}", w.group());
    let own = flux_labels("helm", &w.ns, "shop");
    let cases = [
        ("own", own.clone(), "chart"),
        ("unmarked", json!({}), "chart"),
        ("kustomization", flux_labels("kustomize", &w.ns, "shop"), "newer"),
        ("applied-over", own.with(flux_labels("kustomize", &w.ns, "crds")), "newer"),
        ("release", flux_labels("helm", &w.ns, "other"), "newer"),
        ("namesake", flux_labels("helm", "elsewhere", "shop"), "newer"),
        ("helm", of_helm, "newer"),
        ("argo", json!({"annotations": {"argocd.argoproj.io/tracking-id": tracking}}), "newer"),
    ];
    let crd = |case: &str, version| widget_crd(&format!("{case}.{}", w.group()), &["v1"]).annotated("version", version);
    for (case, marks, _) in &cases {
        w.kubectl_with(&["create", "-f", "-"], [crd(case, "newer").with(json!({"metadata": marks}))]);
        w.repo.write(&format!("charts/web/crds/{case}.yaml"), crd(case, "chart"));
    }
    commit_chart(&w);

    adopt(&w, release_from_git(&w, &[])).ok();
    for (case, _, expected) in cases {
        let name = format!("widgets.{case}.{}", w.group());
        assert_eq!(
            w.kubectl(&["get", "crd", &name, "-o", "jsonpath={.metadata.annotations.version}"]),
            expected,
            "{case}"
        );
    }
}

#[test]
fn a_release_from_git_and_a_kustomization_of_its_name_apply_their_overlays_side_by_side() {
    let w = world();
    commit_chart(&w);
    w.repo.write("env/prod.yaml", "size: large");
    w.commit("app/a.yaml", config_map("a", "old").with(json!({"metadata": {"namespace": "elsewhere"}})));
    let source = json!({"kind": "GitRepository", "name": "shop"});
    let patch = |name: &str, key: &str| {
        let patch = json!([{"op": "add", "path": format!("/data/{key}"), "value": "patched"}]);
        json!([{"target": {"kind": "ConfigMap", "name": name}, "patch": patch.to_string()}])
    };
    let kustomization = json!({
        "sourceRef": source, "path": "./app", "prune": true,
        "targetNamespace": w.ns, "namePrefix": "prod-", "patches": patch("a", "value"),
    });
    let release = json!({
        "chart": {"spec": {
            "chart": "./charts/web", "sourceRef": source, "reconcileStrategy": "Revision", "ignoreMissingValuesFiles": true,
            "valuesFiles": ["./charts/web/values.yaml", "./env/prod.yaml", "./env/absent.yaml"],
        }},
        "postRenderers": [{"kustomize": {"patches": patch("shop", "extra")}}],
    });
    let objects = [
        flux_source("GitRepository", json!({"url": w.repo.url(), "ref": {"branch": "main"}})),
        manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "shop").with(json!({"spec": kustomization})),
        helm_release(release),
    ];
    // In a second pass, each would prune the other's objects if they shared a ledger.
    (0..2).for_each(|_| _ = adopt(&w, objects.clone()).ok());
    assert_eq!(w.value("prod-a"), "patched");
    assert_eq!(w.get("configmaps", "shop")["data"], json!({"value": "large red round 1", "extra": "patched"}));
}

#[test]
fn an_applications_images_are_those_that_kustomize_edit_gives() {
    let w = world();
    let images = ["a:2", "b=host:5000/other:2", "c@sha256:abcd", "d=other:2@sha256:abcd"];
    let names = ["a", "b", "c", "d"];
    let entries = names.map(|name| json!({"name": name, "newName": format!("mirror/{name}"), "newTag": "old"}));
    w.repo.write("app/all.yaml", documents(&names.map(|name| deployment(name, 1, &format!("{name}:1")))));
    w.commit("app/kustomization.yaml", json!({"resources": ["all.yaml"], "images": entries}));
    let target = format!("{}-new", w.ns);
    let spec = json!({
        "source": {"repoURL": w.repo.url(), "path": "app", "kustomize": {"images": images}},
        "destination": {"name": "in-cluster", "namespace": target},
        "syncPolicy": {"automated": {"selfHeal": true}, "syncOptions": ["CreateNamespace=true"]},
    });
    adopt(&w, [manifest("argoproj.io/v1alpha1", "Application", "shop").with(json!({"spec": spec}))]).ok();

    // Argo CD runs these two commands.
    let kustomize = |arguments| w.tool(tools::path("kustomize"), arguments).current_dir(w.repo.path.join("app"));
    kustomize(&["edit", "set", "image"]).args(images).run().ok();
    let built = kustomize(&["build"]).run().ok().out;
    let expected: Vec<_> = built.lines().filter_map(|line| Some(line.split_once("image: ")?.1)).collect();
    let pod = |name| w.get_in(&target, "deployments", name)["spec"]["template"]["spec"].take();
    assert_eq!(names.map(|name| pod(name)["containers"][0]["image"].take()).to_vec(), expected);
}

#[test]
fn artifacts_and_charts_in_a_registry_are_read_as_either_tool_reads_them() {
    let w = world();
    let registry = Registry::start(&w);
    ["1.0.0", "1.1.0", "2.0.0"].iter().for_each(|tag| _ = registry.push(&w, tag, None));
    w.repo.write("charts/web/values-prod.yaml", "size: large");
    let (folder, charts) = (commit_chart(&w), format!("oci://{}/charts", registry.host));
    w.tool("helm", &["package", &folder]).run().ok();
    w.tool("helm", &["push", "--plain-http", "web-1.0.0.tgz", &charts]).run().ok();
    let reference = json!({"kind": "OCIRepository", "name": "shop"});

    let manifests = json!({"url": format!("oci://{}/shop", registry.host), "ref": {"semver": "1.x"}, "insecure": true});
    let spec = json!({"spec": {"sourceRef": reference, "path": "./deploy"}});
    let kustomization = manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "shop").with(spec);
    adopt(&w, [flux_source("OCIRepository", manifests), kustomization]).ok();
    assert_eq!(w.value("a"), "1.1.0");

    let chart = json!({"url": format!("{charts}/web"), "ref": {"tag": "1.0.0"}, "insecure": true});
    adopt(&w, [flux_source("OCIRepository", chart), helm_release(json!({"chartRef": reference}))]).ok();
    assert_eq!(w.value("shop"), "small red round 1");

    let other = world();
    let helm = json!({"valueFiles": ["values-prod.yaml"]});
    let spec = json!({
        "source": {"repoURL": format!("{charts}/web"), "path": ".", "targetRevision": "1.0.0", "helm": helm},
        "destination": {"name": "in-cluster", "namespace": other.ns},
        "syncPolicy": {"automated": {"selfHeal": true}},
    });
    adopt(&other, [manifest("argoproj.io/v1alpha1", "Application", "shop").with(json!({"spec": spec}))]).ok();
    assert_eq!(other.value("shop"), "large red round 1");
}
