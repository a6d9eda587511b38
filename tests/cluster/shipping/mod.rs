//! What is shipped beside the binary: the sample config, the units, the Debian package, the chart and the image.

mod chart;
mod image;

use crate::{ESPALIER, world};
use espalier_lab::*;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const UNITS: [&str; 3] = ["espalier.service", "espalier-once.service", "espalier-once.timer"];

pub fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub fn text_of(name: &str) -> String {
    std::fs::read_to_string(shipped(name)).unwrap()
}

#[test]
fn the_sample_config_syncs_and_each_setting_that_it_suggests_is_accepted() {
    let w = world();
    w.commit("deploy/prod/a.yaml", config_map("a", "1"));
    let sample = text_of("config/espalier.yaml").replace("https://git.example/shop.git", &w.repo.url());
    let ours = sample
        .replace("amespace: espalier", "amespace: shop")
        .replace("amespace: shop", &format!("amespace: {}", w.ns));
    w.run(&["sync", "--once", "-o", "json", "--config", &w.config(ours.clone())]).ok().did("create", "a");

    let uncomment = |line: &str| match line.trim_start().strip_prefix('#') {
        Some(rest) if rest.starts_with(char::is_alphabetic) || rest.starts_with("  - ") => line.replacen('#', "", 1),
        _ => line.to_owned(),
    };
    let all = ours.lines().map(uncomment).collect::<Vec<_>>().join("\n");
    assert!(all.contains("\n  notify:\n    - webhook"));
    // It is read and checked, and then left to an agent of its own class.
    w.run(&["sync", "--once", "--class", "other", "--config", &w.config(all)]).exits(4);
}

#[test]
fn the_units_are_valid_and_hardened() {
    let folder = scratch();
    let copies = UNITS.map(|unit| folder.path().join(unit));
    for (unit, copy) in UNITS.iter().zip(&copies) {
        std::fs::write(copy, text_of(&format!("systemd/{unit}")).replace("/usr/bin/espalier", ESPALIER)).unwrap();
    }
    let mut verify = Command::new(tools::path("systemd-analyze"));
    verify.args(["verify", "--man=no"]).args(&copies);
    // A misspelt setting is only a warning, which names its unit.
    Invocation::new(verify).run().ok().never_says("espalier");
    for service in &copies[..2] {
        let mut security = Command::new(tools::path("systemd-analyze"));
        output_of(security.args(["security", "--offline=true", "--threshold=20"]).arg(service));
    }
}

#[test]
fn the_units_commands_run_with_what_systemd_gives_them() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    w.config([w.document("app", json!({}))]);
    w.write("config/kubeconfig", std::fs::read_to_string(w.kubeconfig()).unwrap());
    ["KUBECONFIG", "HOME", "XDG_CACHE_HOME"].into_iter().for_each(|name| w.unset_env(name));
    w.set_env("CACHE_DIRECTORY", w.home.join("unit-cache"));
    let start = |unit: &str| {
        let (unit, folder) = (text_of(&format!("systemd/{unit}")), w.home.join("config").display().to_string());
        let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/espalier ")).unwrap();
        let line = line.replace("/etc/espalier", &folder).replace("${CREDENTIALS_DIRECTORY}", &folder);
        w.espalier(&line.split(' ').collect::<Vec<_>>())
    };
    start("espalier-once.service").run().ok();
    assert_eq!(w.value("a"), "1");
    w.commit("a.yaml", config_map("a", "2"));
    w.start_daemon(start("espalier.service")).settle("app", "succeeded");
    assert_eq!(w.value("a"), "2");
}

#[test]
fn the_debian_package_holds_the_binary_units_man_pages_and_completions() {
    let folder = scratch();
    let scripts =
        ["deb.sh", "debian/postinst", "debian/prerm", "debian/postrm"].map(|it| shipped("packaging").join(it));
    output_of(Command::new(tools::path("shellcheck")).args(&scripts));
    let mut pack = Command::new(&scripts[0]);
    let package = output_of(pack.env("DPKG_DEB_COMPRESSOR_TYPE", "none").arg(ESPALIER).arg(folder.path()));
    let dpkg = |action| {
        let mut command = Command::new(tools::path("dpkg-deb"));
        command.args([action, package.trim()]);
        command
    };
    let fields = output_of(&mut dpkg("--field"));
    assert!(fields.contains(concat!("Version: ", env!("CARGO_PKG_VERSION"))) && fields.contains("libc6"), "{fields}");

    let usr = folder.path().join("usr");
    output_of(dpkg("--extract").arg(folder.path()));
    assert!(output_of(Command::new(usr.join("bin/espalier")).arg("--version")).starts_with("espalier "));
    let others =
        ["man/man1/espalier-sync.1.gz", "bash-completion/completions/espalier", "zsh/vendor-completions/_espalier"];
    let units = UNITS.map(|unit| usr.join("lib/systemd/system").join(unit));
    for file in others.map(|file| usr.join("share").join(file)).iter().chain(&units) {
        assert!(file.metadata().is_ok_and(|it| it.len() > 100 && it.permissions().mode() & 0o777 == 0o644), "{file:?}");
    }
}

#[test]
fn the_image_has_the_renderers_that_the_tests_run() {
    let (image, lab) = (text_of("Containerfile"), text_of("lab/src/tools.rs"));
    for package in ["kustomize=", "kubernetes-helm=", "go-sops="] {
        let pinned = image.split_whitespace().find(|word| word.starts_with(package)).unwrap();
        assert!(lab.contains(&format!("\"{pinned}\"")), "{pinned}");
    }
}
