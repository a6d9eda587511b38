//! One Sync for each renderer in the image.

use serde_json::{Value, json};

use super::passed;
use crate::{Edit, World, config_map, resource_path, secret, tools, until};

const CHART: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: chart}
data:
  value: {{ dateInZone "15:04" (toDate "2006-01-02" "2020-01-01") .Values.zone | quote }}
"#;

/// Each Sync's name, which its folder and its ConfigMap share, and the value that shows its renderer to have run.
const EXPECTED: [(&str, &str); 3] = [("kustomization", "generated"), ("chart", "09:00"), ("sops", "decrypted")];

/// Declares the Syncs in the agent's namespace, and waits until each is ready. `authority` has signed for the forge.
pub fn sync(w: &World, namespace: &str, authority: &str) {
    let key = commit(w);
    w.create("secrets", secret("keys", json!({"main.agekey": key})).within(namespace));
    w.create("secrets", secret("forge", json!({"ca.crt": authority})).within(namespace));
    let credentials = |name| json!({"credentials": {"secretRef": {"name": name}}});
    for (name, value) in EXPECTED {
        let source = credentials("forge").with(json!({"path": name}));
        let spec =
            json!({"source": source, "decryption": credentials("keys"), "defaultNamespace": w.ns, "interval": "1m"});
        w.create("syncs", w.document(name, spec).within(namespace));
        until(&format!("Sync {name} to be ready"), || {
            let sync = w.api.get(&resource_path("syncs", namespace, name));
            let conditions = crate::release::items(&sync["status"]["conditions"]);
            let ready = conditions.iter().find(|it| it["type"] == "Ready").unwrap_or(&Value::Null);
            assert!(ready["status"] != "False", "Sync {name} has failed: {}", ready["message"]);
            ready["status"] == "True"
        });
        assert_eq!(w.value(name), value, "in the ConfigMap {name}");
        passed(&format!("the image syncs {name}/"));
    }
}

/// Commits the three folders, and returns the age key for the last.
fn commit(w: &World) -> String {
    let key = w.tool(tools::path("age-keygen"), &[]).run().ok().out;
    let recipient = w.tool(tools::path("age-keygen"), &["-y"]).stdin(&key).run().ok().out;
    let plain = w.write("plain.yaml", config_map("sops", "decrypted"));
    let encrypt = ["encrypt", "--age", recipient.trim(), "--encrypted-regex", "^data$", &plain];
    let sealed = w.tool(tools::path("sops"), &encrypt).run().ok().out;
    let generator =
        json!({"name": "kustomization", "literals": ["value=generated"], "options": {"disableNameSuffixHash": true}});
    w.repo
        .write("kustomization/kustomization.yaml", json!({"configMapGenerator": [generator]}))
        .write("chart/Chart.yaml", json!({"apiVersion": "v2", "name": "chart", "version": "1.0.0"}))
        // Without the image's time zones, Helm would fall back to UTC.
        .write("chart/values.yaml", json!({"zone": "Asia/Tokyo"}))
        .write("chart/templates/time.yaml", CHART)
        .write("sops/sealed.yaml", sealed)
        .commit();
    key
}
