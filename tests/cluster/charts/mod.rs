//! Charts, beside the real Helm 3 and Helm 4.

mod accepting;
mod adopting;
mod generated;
mod hooks;
mod seeing;
mod settings;

use crate::world;
use espalier_lab::*;
use std::path::PathBuf;

const VALUE: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata: {value: {{ .Values.value | quote }}}\n";
/// One password that `lookup` keeps, and one that nothing does.
const LOGIN: &str = r#"{{- $old := (lookup "v1" "Secret" .Release.Namespace "login").data | default dict }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  kept: {{ $old.kept | default (randAlphaNum 24 | b64enc) }}
stringData:
  random: {{ randAlphaNum 24 | quote }}
"#;

/// A world whose repository is a chart of the ConfigMap `app`.
fn chart() -> World {
    let w = world();
    w.repo.write("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0\n");
    w.repo.write("values.yaml", "value: one\n").write("templates/app.yaml", VALUE);
    w
}

/// A ConfigMap whose value is a template's `expression`.
fn printing(name: &str, expression: &str) -> String {
    VALUE.replace("name: app", &format!("name: {name}")).replace(".Values.value", expression)
}

fn hook(object: Value, when: &str, policy: &str) -> Value {
    object.annotated("helm.sh/hook", when).annotated("helm.sh/hook-delete-policy", policy)
}

fn login(w: &World) -> (Value, Value) {
    let data = &w.get("secrets", "login")["data"];
    assert!(data["kept"].is_string() && data["random"].is_string());
    (data["kept"].clone(), data["random"].clone())
}

#[track_caller]
fn assert_at_rest(w: &World) {
    let mark = w.mark();
    w.sync(&[]).ok();
    let written: Vec<_> = w.object_writes(mark).into_iter().map(|write| write.uri).collect();
    assert_eq!(written, [""; 0]);
}

/// `helm upgrade --install` of the chart in `source`, into the namespace of `w`.
fn helm_into(w: &World, helm: &PathBuf, source: &World, flags: &[&str]) -> Run {
    w.tool(helm, &["upgrade", "--install", "app", "-n", &w.ns]).args([&source.repo.path]).args(flags).run()
}

/// One chart in two namespaces: espalier deploys it to one, and Helm to the other.
struct Beside {
    ours: World,
    helms: World,
    helm: PathBuf,
}

impl Beside {
    /// One for Helm 3 and one for Helm 4, in which espalier renders with that Helm too.
    fn each_helm() -> impl Iterator<Item = Self> {
        [tools::helm_3(), tools::path("helm")].into_iter().map(|helm| {
            let (ours, rest) = (chart(), tools::search_path());
            let folders = helm.parent().map(PathBuf::from).into_iter().chain(std::env::split_paths(&rest));
            ours.set_env("PATH", std::env::join_paths(folders).unwrap());
            Self { ours, helms: world(), helm }
        })
    }

    /// Commits, and has both tools deploy that.
    fn try_release(&self) -> (Run, Run) {
        self.ours.repo.commit();
        (self.ours.sync(&[]), helm_into(&self.helms, &self.helm, &self.ours, &[]))
    }

    #[track_caller]
    fn release(&self) {
        let (ours, helms) = self.try_release();
        _ = (helms.ok(), ours.ok());
        self.assert_alike();
    }

    /// Both have the same ConfigMaps and ServiceAccounts.
    #[track_caller]
    fn assert_alike(&self) {
        let content = |w: &World| {
            let objects = [w.list("configmaps"), w.list("serviceaccounts")].concat();
            let gist = |it: &Value| {
                let meta = &it["metadata"];
                json!([meta["name"], it["data"], meta["labels"]["own"], meta["annotations"]["helm.sh/hook"]])
            };
            // Controllers add these in their own time.
            let is_deployed = |it: &Value| it[0] != "default" && it[0] != "kube-root-ca.crt";
            objects.iter().map(gist).filter(is_deployed).collect::<Vec<_>>()
        };
        assert_eq!(content(&self.ours), content(&self.helms), "with {}", self.helm.display());
    }
}

/// Makes `script` the `helm` that espalier finds.
fn put_first_on_path(w: &World, script: &str) {
    use std::os::unix::fs::PermissionsExt as _;
    std::fs::set_permissions(w.write("bin/helm", script), std::fs::Permissions::from_mode(0o755)).unwrap();
    let rest = tools::search_path();
    let folders = [w.home.join("bin")].into_iter().chain(std::env::split_paths(&rest));
    w.set_env("PATH", std::env::join_paths(folders).unwrap());
}
