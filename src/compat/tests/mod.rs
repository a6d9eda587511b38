mod application_fields;
mod application_secrets;
mod applications;
mod files;
mod flux_children;
mod flux_fields;
mod overlays;
mod registries;
mod releases;

use super::appliers::settle_namespaces;
use super::convert::convert;
use super::converted::Choices;
use super::documents::objects;
use super::settings::{Found, Note};
use serde_json::Value;

const REPOSITORY: &str = "url: https://git.example/shop.git, interval: 1m0s, ref: {branch: main}";
const SOURCE: &str = "source: {repoURL: https://git.example/shop.git, path: prod, directory: {recurse: true}}";
const AUTOMATED: &str = "syncPolicy: {automated: {selfHeal: true}}";
const HERE: &str = "destination: {name: in-cluster, namespace: web}";

fn document(api_version: &str, kind: &str, spec: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: shop}}, spec: {{{spec}}}}}\n")
}

fn flux(repository: &str, kustomization: &str) -> String {
    let kustomization = format!("sourceRef: {{kind: GitRepository, name: shop}}, {kustomization}");
    document("source.toolkit.fluxcd.io/v1", "GitRepository", repository)
        + &document("kustomize.toolkit.fluxcd.io/v1", "Kustomization", &kustomization)
}

fn argo(spec: &str) -> String {
    document("argoproj.io/v1alpha1", "Application", spec)
}

/// With `--adopt`: the spec of the first Sync, and every note as `setting` or `setting!`, or else as its message.
fn import(input: &str) -> (Value, Vec<String>) {
    import_files(&[("in.yaml", input)], None)
}

fn import_files(files: &[(&str, &str)], repo: Option<&str>) -> (Value, Vec<String>) {
    let (syncs, notes) = import_all(&read(files), repo);
    let notes = notes.iter().map(|note| {
        let name = note.setting.strip_prefix("spec.").unwrap_or(&note.message);
        format!("{name}{}", if note.blocking { "!" } else { "" })
    });
    (syncs.first().map(|sync| sync["spec"].clone()).unwrap_or_default(), notes.collect())
}

fn read(files: &[(&str, &str)]) -> Vec<Found> {
    let mut found: Vec<_> =
        files.iter().flat_map(|(name, text)| objects(name, text.as_bytes(), None).unwrap()).collect();
    settle_namespaces(&mut found);
    found
}

/// With `--adopt`: every Sync and every note.
fn import_all(found: &[Found], repo: Option<&str>) -> (Vec<Value>, Vec<Note>) {
    let choices = Choices { is_run: false, adopt: true, repo: repo.map(String::from), reference: None };
    let import = convert(found, &choices, crate::resolve::config::validate);
    let notes = import.syncs.iter().flat_map(|sync| &sync.notes).chain(&import.left_out).cloned().collect();
    (import.syncs.iter().map(|sync| sync.document()).collect(), notes)
}

/// The settings that have a blocking note. Checks that the Sync adopts only if there is none.
#[track_caller]
fn blocked(input: &str) -> String {
    let (spec, notes) = import(input);
    let blocking: Vec<_> = notes.iter().filter_map(|note| note.strip_suffix('!')).collect();
    assert_eq!(spec["adopt"] == true, blocking.is_empty(), "{notes:?}");
    blocking.join(" ")
}

fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

#[test]
fn a_kustomization_and_its_repository_become_one_sync() {
    let (spec, notes) = import(&flux(
        &format!("{REPOSITORY}, secretRef: {{name: git}}, provider: github, timeout: 60s"),
        "path: ./deploy/prod/, prune: true, force: false, wait: true, timeout: 3m, suspend: true, serviceAccountName: deployer,
         kubeConfig: {secretRef: {name: edge, key: value}},
         postBuild: {substitute: {region: eu}, substituteFrom: [{kind: Secret, name: vars, optional: true}]},
         healthCheckExprs: [{apiVersion: a.b/v1, kind: Widget, current: status.up, failed: status.down, inProgress: status.busy}]",
    ));
    let expected = "{source: {repo: https://git.example/shop.git, ref: main, path: deploy/prod, readAs: flux, credentials: {secretRef: {name: git}}},
        adopt: true, prune: true, keepObjects: false, wait: true, timeout: 3m, interval: 1m, suspend: true,
        serviceAccountName: deployer, cluster: {secretRef: {name: edge}, key: value},
        substitute: {vars: {region: eu}, from: [{secretRef: {name: vars}, optional: true}]},
        healthRules: [{group: a.b, kind: Widget, healthy: '!(status.busy) && (status.up)', degraded: '!(status.busy) && (status.down)'}]}";
    assert_eq!((spec, notes), (yaml(expected), vec!["postBuild".into()]));
}

#[test]
fn refs_keep_their_precedence_and_default() {
    for (reference, field, expected) in [
        ("{}", "ref", "master"),
        ("{branch: main, tag: v1}", "ref", "refs/tags/v1"),
        ("{tag: v1, semver: '>=1.0.0 <2.0.0'}", "semver", ">=1.0.0 <2.0.0"),
        ("{branch: main, commit: abc123}", "ref", "abc123"),
    ] {
        let (spec, _) = import(&flux(&format!("url: https://git.example/a, ref: {reference}"), ""));
        assert_eq!(spec["source"][field], expected);
    }
}

#[test]
fn a_sync_deletes_no_more_than_the_old_tool_would() {
    let with_finalizer =
        |text: String| text.replace("name: shop", "name: shop, finalizers: [resources-finalizer.argocd.argoproj.io]");
    let pruning =
        |options| argo(&format!("{SOURCE}, syncPolicy: {{automated: {{prune: true}}, syncOptions: [{options}]}}"));
    for (input, prune, keep) in [
        (flux(REPOSITORY, ""), false, true),
        (flux(REPOSITORY, "prune: true, deletionPolicy: Orphan"), true, true),
        (flux(REPOSITORY, "prune: false, deletionPolicy: Delete"), false, false),
        (argo(SOURCE), false, true),
        (pruning(""), true, true),
        (with_finalizer(pruning("")), true, false),
        (with_finalizer(pruning("Prune=false, Delete=false")), false, true),
    ] {
        let (spec, _) = import(&input);
        assert_eq!((&spec["prune"], &spec["keepObjects"]), (&prune.into(), &keep.into()), "{input}");
    }
}

#[test]
fn every_setting_that_is_lost_is_listed_and_a_blocking_one_prevents_adoption() {
    let app = |more: &str| argo(&format!("{SOURCE}, {AUTOMATED}, {HERE}, {more}"));
    let helm = |settings: &str| app("").replace("directory: {recurse: true}", &format!("helm: {{{settings}}}"));
    for (input, expected) in [
        (flux(REPOSITORY, "interval: 1h, retryInterval: 1m, force: true"), "interval retryInterval"),
        (
            flux(REPOSITORY, "patches: [{patch: 'kind: X'}, {path: y}], patchesJson6902: [a]"),
            "patchesJson6902! patches.1!",
        ),
        (
            flux(REPOSITORY, "future: {a: 1}, postBuild: {substitute: {a: b}, newer: 1}"),
            "postBuild future! postBuild.newer!",
        ),
        (flux(REPOSITORY, "prune: 'yes please'"), "prune!"),
        (flux(&format!("{REPOSITORY}, suspend: true"), ""), "suspend"),
        (
            flux(REPOSITORY, "images: [{name: a, newTag: b}, {name: c, newName: d}, {name: e, newName: f, digest: g}]"),
            "images.0 images.1",
        ),
        (
            flux(REPOSITORY, "postBuild: {substituteFrom: [{kind: Secret, name: vars-5g7k2m9tbc}]}"),
            "postBuild.substituteFrom.0.name postBuild",
        ),
        (flux(REPOSITORY, "dependsOn: [{name: db, readyExpr: x}]"), "dependsOn.0.readyExpr! dependsOn"),
        (flux(REPOSITORY, "healthCheckExprs: [{kind: A, current: 'a.nothing()'}]"), "healthCheckExprs.0!"),
        (flux(REPOSITORY, "kubeConfig: {configMapRef: {name: edge}}"), "kubeConfig!"),
        (flux(&format!("{REPOSITORY}, ignore: '*.md', provider: github"), ""), "provider!"),
        (flux(REPOSITORY, "path: './apps/${env}'"), "path!"),
        (flux(REPOSITORY, "healthChecks: [{kind: A}]"), "healthChecks!"),
        (flux(REPOSITORY, "healthChecks: [{kind: A, name: a}], wait: true, ignoreMissingComponents: true"), ""),
        (flux(REPOSITORY, "buildMetadata: [originAnnotations], ignore: [{paths: ['']}]"), "buildMetadata! ignore.0!"),
        (flux(REPOSITORY, "postBuild: {substituteStrategy: Never}"), "postBuild!"),
        (flux(&format!("{REPOSITORY}, sparseCheckout: [a], proxySecretRef: {{name: a}}"), ""), "proxySecretRef!"),
        (
            flux("url: https://git.example/a, ref: {tag: v1}, verify: {secretRef: {name: a}}", ""),
            "verify.secretRef verify.mode!",
        ),
        (argo(SOURCE), "destination!"),
        (app("project: team").replace("in-cluster", "edge"), "destination.name! project!"),
        (app("ignoreDifferences: [{kind: A, jsonPointers: [/a]}]"), ""),
        (app("").replace("directory: {recurse: true}", "plugin: {}"), "source.plugin!"),
        (helm("valueFiles: ['env/*.yaml', a-$ARGOCD_APP_NAME.yaml]"), "source.helm.valueFiles.0!"),
        (helm("parameters: [{name: a, value: '1000000'}, {name: b, value: 1}]"), "source.helm.parameters.1!"),
        (helm("namespace: a, skipCrds: true"), ""),
        (app("ignoreDifferences: [{kind: A, jqPathExpressions: [keys]}]"), "ignoreDifferences.0.jqPathExpressions.0!"),
        (app("").replace("directory: {recurse: true}", "kustomize: {images: [a]}"), "source.kustomize.images.0!"),
        (app("").replace("recurse: true", ""), ""),
        (
            app("").replace("selfHeal: true}", "}, syncOptions: [PruneLast=true, Force=true, CreateNamespace=true]"),
            "syncPolicy.syncOptions.1",
        ),
    ] {
        let (spec, notes) = import(&input);
        assert_eq!(notes.join(" "), expected, "{input}");
        assert_eq!(spec["mode"] == "observe", expected.contains('!'), "{input}");
        assert_eq!(spec["adopt"] == true, !expected.contains('!'), "{input}");
    }
}

#[test]
fn an_application_with_a_chart_keeps_its_values() {
    let (spec, notes) = import(&argo(
        "syncPolicy: {automated: {selfHeal: true}, syncOptions: [RespectIgnoreDifferences=true]},
         project: default, destination: {server: https://kubernetes.default.svc, namespace: web},
         ignoreDifferences: [{group: apps, kind: '*', jsonPointers: [/spec/replicas]}],
         sources: [{repoURL: https://git.example/values.git, targetRevision: 1.x, ref: values},
           {repoURL: registry.example/charts, chart: web, targetRevision: 1.2.3, helm: {releaseName: www,
             valueFiles: [$values/prod.yaml], values: 'image: {name: web, tag: old}',
             parameters: [{name: image.tag, value: '7', forceString: true}, {name: replicas, value: '3'}, {name: 'a[0]', value: b},
               {name: image.tag, value: loses}]}}]"
    ));
    let helm = "{releaseName: www, chart: {repo: oci://registry.example/charts, name: web, version: 1.2.3},
        valuesFiles: [prod.yaml], values: {image: {name: web, tag: old}}, parameters: [{name: replicas, value: '3'},
        {name: 'a[0]', value: b}, {name: image.tag, value: loses}, {name: image.tag, value: '7', forceString: true}]}";
    assert_eq!(spec["helm"], yaml(helm));
    assert_eq!(spec["source"], yaml("{repo: https://git.example/values.git, semver: 1.x, readAs: argocd}"));
    assert_eq!(spec["ignoreFields"], yaml("[{group: apps, paths: [/spec/replicas]}]"));
    assert_eq!((&spec["defaultNamespace"], &spec["cluster"]), (&"web".into(), &Value::Null));
    assert_eq!(notes, [""; 0]);
}

#[test]
fn an_object_that_gives_no_sync_is_named_with_the_reason() {
    for (input, reason) in [
        (document("helm.toolkit.fluxcd.io/v2", "HelmRelease", "values: {a: b}"), "only a patch"),
        (document("argoproj.io/v1alpha1", "ApplicationSet", ""), "--from-cluster"),
        (flux(REPOSITORY, "").replace("kind: GitRepository, name", "kind: Bucket, name"), "sourceRef.kind"),
        (flux(REPOSITORY, "path: ../.."), "leads out"),
        (argo("sources: [{repoURL: a, ref: a}]"), "has a path or a chart"),
        (argo(SOURCE).repeat(2), "made from in.yaml:2"),
    ] {
        let (_, notes) = import(&input);
        assert!(notes.iter().any(|note| note.starts_with("not imported") && note.contains(reason)), "{notes:?}");
    }
}

#[test]
fn a_password_in_a_url_is_left_out() {
    let (spec, notes) = import(&flux("url: 'https://me:p@ss/w@git.example/a'", ""));
    assert_eq!((&spec["source"]["repo"], notes), (&"https://git.example/a".into(), vec!["url".into()]));
    assert_eq!(import(&flux("url: ssh://git@git.example/a", "")).0["source"]["repo"], "ssh://git@git.example/a");
}

#[test]
fn a_login_in_an_address_with_no_scheme_is_left_out() {
    for login in ["me:hunter2", "hunter2", "me:hunter2://a@b"] {
        let source =
            format!("source: {{repoURL: '{login}@registry.example/charts', chart: web, targetRevision: 1.2.3}}");
        let (spec, notes) = import(&argo(&format!("{source}, {HERE}, {AUTOMATED}")));
        assert_eq!(spec["helm"]["chart"]["repo"], "oci://registry.example/charts");
        assert_eq!(notes, ["source.repoURL"]);
    }
    for (written, printed) in
        [("me:hunter2@git.example:a", "git.example:a"), ("git@git.example:a", "git@git.example:a")]
    {
        assert_eq!(import(&flux(&format!("url: '{written}'"), "")).0["source"]["repo"], printed);
    }
}

#[test]
fn a_variable_gets_a_blocking_note_even_where_it_leaves_no_valid_sync() {
    for (input, setting, has_sync) in [
        (flux(REPOSITORY, "targetNamespace: '${ns}'"), "targetNamespace!", false),
        (flux(REPOSITORY, "commonMetadata: {labels: {team: '${team}'}}"), "commonMetadata!", false),
        (flux(REPOSITORY, "images: [{name: web, newTag: '${tag}'}]"), "images!", true),
        (flux(&format!("{REPOSITORY}, secretRef: {{name: '${{login}}'}}"), ""), "secretRef!", false),
    ] {
        let (spec, notes) = import(&input);
        assert!(notes.contains(&setting.into()), "{notes:?}");
        assert_eq!(spec.is_object(), has_sync, "{input}");
    }
}

#[test]
fn a_generated_artifact_is_traced_only_if_it_keeps_the_layout() {
    let through = |copies: &str| {
        let generator = format!(
            "sources: [{{alias: r, kind: GitRepository, name: shop}}], artifacts: [{{name: shop, copy: [{copies}]}}]"
        );
        let input =
            flux(REPOSITORY, "path: ./prod").replace("kind: GitRepository, name", "kind: ExternalArtifact, name");
        import(&(input + &document("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", &generator))).0
    };
    let prod = "{from: '@r/apps/prod/**', to: '@artifact/prod/'}";
    assert_eq!(
        through(&format!("{prod}, {{from: '@r/apps/base/**', to: '@artifact/base/'}}"))["source"]["path"],
        "apps/prod"
    );
    assert_eq!(through(&format!("{prod}, {{from: '@r/shared/base/**', to: '@artifact/base/'}}")), Value::Null);
    assert_eq!(through(&prod.replace('}', ", exclude: [a]}"))["mode"], "observe");
}

#[test]
fn a_project_blocks_by_each_field_that_asks_something() {
    let open = "sourceRepos: ['*'], destinations: [{server: '*', namespace: '*'}], clusterResourceWhitelist: [{group: '*', kind: '*'}]";
    for (project, expected) in [
        (format!("{open}, description: Shop"), ""),
        (format!("{open}, syncWindows: [{{kind: deny}}], signatureKeys: [{{keyID: a}}]"), "signatureKeys!"),
        (open.replace("['*']", "['*', '!a']").replace("namespace: '*'", "namespace: a"), "sourceRepos! destinations!"),
    ] {
        let application = argo(&format!("{SOURCE}, {AUTOMATED}, {HERE}, project: shop"));
        let (spec, notes) = import(&(application + &document("argoproj.io/v1alpha1", "AppProject", &project)));
        assert_eq!(notes.join(" "), expected);
        assert_eq!(spec["adopt"] == true, expected.is_empty());
    }
}

#[test]
fn what_the_old_tool_implies_is_spelt_out() {
    assert_eq!(import(&flux(REPOSITORY, "interval: 1h")).0["timeout"], "59m30s");
    assert_eq!(
        import(&flux(&format!("{REPOSITORY}, recurseSubmodules: true"), "")).0["source"]["recurseSubmodules"],
        true
    );
    let paused =
        argo(SOURCE).replace("name: shop", "name: shop, annotations: {argocd.argoproj.io/skip-reconcile: 'true'}");
    let (spec, _) = import(&paused);
    assert_eq!((&spec["suspend"], &spec["source"]["recurse"]), (&true.into(), &true.into()));
}
