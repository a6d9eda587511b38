//! The image's archive, with stand-ins for its programs. `cargo lab try-release` runs the real one.

use espalier_lab::release::{self, ARCHITECTURE, Tree};
use espalier_lab::*;

fn archive() -> Vec<u8> {
    let (mut lower, mut upper) = (Tree::default(), Tree::default());
    lower.folder("var/cache/espalier", 0o755, 65532).file("etc/group", "root:x:0:\n");
    upper.program("usr/local/bin/espalier", "stand-in");
    release::image::archive(&"registry.example/espalier:1.0".parse().unwrap(), "1.0.0", &[lower, upper])
}

#[test]
fn skopeo_reads_the_archive_in_both_formats_and_its_files_have_fixed_owners_and_times() {
    let w = crate::world();
    w.write("image.tar", archive());
    let skopeo = |arguments: &[&str]| w.tool(tools::skopeo(), &["--insecure-policy"]).args(arguments).run().ok();
    for source in ["docker-archive:image.tar:registry.example/espalier:1.0", "oci-archive:image.tar:1.0"] {
        skopeo(&["copy", source, "dir:copy"]);
        let config = skopeo(&["inspect", "--config", "dir:copy"]).json();
        assert_eq!(config["architecture"], ARCHITECTURE);
        assert_eq!(config["config"]["User"], "65532:65532");
        assert_eq!(config["config"]["Entrypoint"], json!(["/usr/local/bin/espalier"]));
    }
    let listing = |layer: &Value| {
        let file = layer["digest"].as_str().unwrap().replace("sha256:", "copy/");
        let text = w.tool("tar", &["--utc", "--numeric-owner", "-tvzf", &file]).run().ok().out;
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let manifest = skopeo(&["inspect", "--raw", "dir:copy"]).json();
    let expected = [
        "drwxr-xr-x 0/0 0 2000-01-01 00:00 etc",
        "-rw-r--r-- 0/0 10 2000-01-01 00:00 etc/group",
        "drwxr-xr-x 0/0 0 2000-01-01 00:00 var",
        "drwxr-xr-x 0/0 0 2000-01-01 00:00 var/cache",
        "drwxr-xr-x 65532/65532 0 2000-01-01 00:00 var/cache/espalier",
    ];
    assert_eq!(listing(&manifest["layers"][0]), expected);
    assert_eq!(listing(&manifest["layers"][1])[3], "-rwxr-xr-x 0/0 8 2000-01-01 00:00 usr/local/bin/espalier");
}

#[test]
fn a_release_refuses_a_program_that_could_not_start_in_the_image() {
    let folder = scratch();
    let out = folder.path().join("dist");
    for (program, complaint) in [
        (tools::path("tar"), "is not static"),
        (super::shipped("packaging/deb.sh"), "is not a Linux program"),
        (folder.path().join("missing"), "cannot read"),
    ] {
        let refusal = release::build(&release::Options { out: out.clone(), image: None, espalier: Some(program) });
        assert!(refusal.as_ref().is_err_and(|it| it.contains(complaint)), "{refusal:?}");
    }
    assert!(!out.exists());
}
