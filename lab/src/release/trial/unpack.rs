//! Unpacks the image with skopeo and tar, which share no code with what wrote it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::passed;
use crate::process::{read_bytes, read_text};
use crate::release::image::PROGRAMS;
use crate::release::layers::{CA_BUNDLE, LICENSES};
use crate::release::{ARCHITECTURE, items, text};
use crate::{World, tools};

pub struct Image {
    pub root: PathBuf,
    /// Its user, entrypoint and variables.
    pub config: Value,
    /// The name that a container engine gives it on loading.
    pub name: String,
}

pub fn image(w: &World, archive: &Path) -> Image {
    let archive = archive.display().to_string();
    // The policy is for signatures, and an archive has none. Digests are checked all the same.
    let skopeo = |arguments: &[&str]| w.tool(tools::skopeo(), &["--insecure-policy"]).args(arguments).run().ok();
    skopeo(&["copy", &format!("oci-archive:{archive}"), "dir:image"]);
    let read = |file: &str| serde_json::from_str::<Value>(&read_text(&w.home.join(file))).expect("JSON from skopeo");
    let blob = |descriptor: &Value| text(&descriptor["digest"]).replace("sha256:", "image/");
    let manifest = read("image/manifest.json");
    let mut config = read(&blob(&manifest["config"]));
    assert!(config["os"] == "linux" && config["architecture"] == ARCHITECTURE, "{config}");

    let root = w.home.join("image-root");
    fs::create_dir(&root).expect("a scratch folder");
    for layer in items(&manifest["layers"]).iter().map(blob) {
        // In the sandbox one user owns every file, so running would not show one that is closed to others.
        for entry in w.tool("tar", &["-tvzf", &layer]).run().ok().out.lines() {
            let mode = entry.as_bytes();
            assert!(mode[7] == b'r' && (mode[3] == b'x') == (mode[9] != b'-'), "not open to all users: {entry}");
        }
        w.tool("tar", &["--no-same-owner", "-C", "image-root", "-xzf", &layer]).run().ok();
    }
    assert!(read_bytes(&root.join(PROGRAMS).join("espalier")) == read_bytes(&w.program), "it holds another binary");
    assert!(read_text(&root.join(CA_BUNDLE)).matches("BEGIN CERTIFICATE").count() > 50, "it lacks the authorities");
    assert!(read_text(&root.join(LICENSES)).contains("GNU LESSER GENERAL PUBLIC LICENSE"), "it lacks glibc's licence");

    let for_docker = w.tool("tar", &["-xOf", &archive, "manifest.json"]).run().ok().json();
    passed("skopeo reads the image");
    Image { root, config: config["config"].take(), name: text(&for_docker[0]["RepoTags"][0]).into() }
}
