//! Writes an image as an archive of the OCI layout, with no container engine.

use serde_json::{Value, json};

use super::checksums::sha256;
use super::tree::{Tree, gzip};
use super::{ARCHITECTURE, Reference, text};

/// The user and group that the Deployment runs as.
pub const USER: u64 = 65532;
/// Where the programs are, below the root.
pub const PROGRAMS: &str = "usr/local/bin";
const MEDIA: &str = "application/vnd.oci.image";

/// The archive of an image that starts espalier, with `layers` from the bottom up.
pub fn archive(image: &Reference, version: &str, layers: &[Tree]) -> Vec<u8> {
    let mut layout = Tree::default();
    let mut store = |kind: &str, bytes: Vec<u8>| {
        let digest = format!("sha256:{}", sha256(&bytes));
        let descriptor = json!({"mediaType": format!("{MEDIA}.{kind}"), "digest": digest, "size": bytes.len()});
        layout.file(&path_of(&descriptor), bytes);
        descriptor
    };
    let pack = |tar: Vec<u8>| (format!("sha256:{}", sha256(&tar)), store("layer.v1.tar+gzip", gzip(&tar)));
    let (unpacked_digests, layers): (Vec<_>, Vec<_>) = layers.iter().map(Tree::tar).map(pack).unzip();
    let config = store("config.v1+json", config(version, &unpacked_digests).to_string().into());
    let media_type = format!("{MEDIA}.manifest.v1+json");
    let manifest = json!({"schemaVersion": 2, "mediaType": media_type, "config": config, "layers": layers});

    let mut manifest = store("manifest.v1+json", manifest.to_string().into());
    manifest["platform"] = json!({"os": "linux", "architecture": ARCHITECTURE});
    manifest["annotations"] =
        json!({"org.opencontainers.image.ref.name": image.tag, "io.containerd.image.name": image.in_full()});
    let index = json!({"schemaVersion": 2, "mediaType": format!("{MEDIA}.index.v1+json"), "manifests": [manifest]});
    layout.file("index.json", index.to_string()).file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);

    // `docker load` reads this in place of the index, unless it keeps its images in containerd.
    let layers: Vec<_> = layers.iter().map(path_of).collect();
    let for_docker = json!([{"Config": path_of(&config), "RepoTags": [image.to_string()], "Layers": layers}]);
    layout.file("manifest.json", for_docker.to_string()).tar()
}

fn path_of(descriptor: &Value) -> String {
    format!("blobs/{}", text(&descriptor["digest"]).replace(':', "/"))
}

fn config(version: &str, unpacked_digests: &[String]) -> Value {
    json!({
        "os": "linux",
        "architecture": ARCHITECTURE,
        "rootfs": {"type": "layers", "diff_ids": unpacked_digests},
        "config": {
            // A number, so that Kubernetes can check runAsNonRoot.
            "User": format!("{USER}:{USER}"),
            "Entrypoint": [format!("/{PROGRAMS}/espalier")],
            "Env": [format!("PATH=/{PROGRAMS}")],
            "WorkingDir": "/",
            "Labels": {"org.opencontainers.image.title": "espalier", "org.opencontainers.image.version": version},
        },
    })
}
