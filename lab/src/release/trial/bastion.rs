//! Installs the Debian package into a root that holds nothing else, and runs its units' commands there.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::passed;
use super::sandbox::{self, Sandbox};
use crate::process::{files_under, read_bytes, read_text};
use crate::release::layers::{CA_BUNDLE, LICENSES};
use crate::repo::write_file;
use crate::{Invocation, World, config_map, until};

/// One of the numbers that systemd gives a `DynamicUser`.
const USER: &str = "61184";

pub fn try_out(w: &World, package: &Path, authority: &str) {
    let root = &w.home.join("bastion-root");
    write_file(&root.join("var/lib/dpkg/status"), "");
    // The root has no shell for the package's scripts, which honour DPKG_ROOT.
    // An ordinary user's PATH lacks ldconfig, which dpkg looks for.
    let force = "--force-script-chrootless,not-root,bad-path";
    let dpkg = || w.tool("dpkg", &[&format!("--root={}", root.display()), "--log=/dev/null", force]);
    // Any other dependency fails here. The forge's authority stands in for this one.
    dpkg().args(["--ignore-depends=ca-certificates", "--install"]).args([package]).run().ok();
    assert!(read_bytes(&root.join("usr/bin/espalier")) == read_bytes(&w.program), "it holds another binary");
    // Asked of the package, since a slim system's dpkg leaves out documents.
    w.tool("dpkg-deb", &["--contents"]).args([package]).run().ok().says(LICENSES);
    passed("dpkg installs the package");

    let config = root.join("etc/espalier/app.yaml");
    write_file(&config, w.document("app", json!({"source": {"path": "plain"}})));
    write_file(&root.join("etc/espalier/kubeconfig"), read_bytes(w.kubeconfig().as_ref()));
    write_file(&root.join(CA_BUNDLE), authority);
    write_file(&root.join("etc/hosts"), "127.0.0.1 localhost\n");
    // A binary that tried to load this module would never find `localhost`.
    write_file(&root.join("etc/nsswitch.conf"), "hosts: absent [UNAVAIL=return] files\n");

    w.commit("plain/a.yaml", config_map("a", "1"));
    command_of(w, root, "espalier-once.service").run().ok();
    assert_eq!(w.value("a"), "1");
    passed("espalier-once.service syncs, with no library and with the system's authorities");

    let mut agent = command_of(w, root, "espalier.service").spawn();
    for value in ["2", "3"] {
        w.commit("plain/a.yaml", config_map("a", value));
        until("the service to apply a commit", || {
            assert!(agent.is_running(), "the service has ended");
            w.value("a") == value
        });
    }
    sandbox::stop(&mut agent);
    passed("espalier.service follows commits, and stops on SIGTERM");

    let is_ours =
        |file: &Path| file.strip_prefix(root).is_ok_and(|it| it.starts_with("usr") || it.starts_with("var/cache"));
    assert!(!files_under(&root.join("var/cache/espalier")).is_empty(), "the service has not used its cache");
    dpkg().args(["--purge", "espalier"]).run().ok();
    let left: Vec<_> = files_under(root).into_iter().filter(|file| is_ours(file)).collect();
    assert!(left.is_empty(), "the purge has left {left:?}");
    assert!(config.exists() && w.value("a") == "3", "the purge has removed too much");
    passed("a purge removes the package and its caches, and keeps the config");
}

/// The `ExecStart` of an installed unit, with the cache, credential and `/tmp` that systemd would give it.
fn command_of(w: &World, root: &Path, unit: &str) -> Invocation {
    let settings = read_text(&root.join("usr/lib/systemd/system").join(unit));
    let setting = |name: &str| {
        let value = settings.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("{unit} has no {name}"))
    };
    let (cache, credentials) =
        (format!("/var/cache/{}", setting("CacheDirectory")), format!("/run/credentials/{unit}"));
    let (credential, source) = setting("LoadCredential").split_once(":/").expect("NAME:/PATH");
    fs::create_dir_all(root.join(&cache[1..])).expect("a scratch folder");
    let line = setting("ExecStart").replace("${CREDENTIALS_DIRECTORY}", &credentials);
    Sandbox::new(w, root, USER, USER)
        .empty("/tmp")
        .writable(&root.join(&cache[1..]), &cache)
        .read_only(root.join(source), &format!("{credentials}/{credential}"))
        .env("PATH", "/usr/local/bin:/usr/bin")
        .env("CACHE_DIRECTORY", &cache)
        .env("CREDENTIALS_DIRECTORY", &credentials)
        .command(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
}
