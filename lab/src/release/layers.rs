//! What the image holds. There is no base image and no shell.

use std::path::Path;
use std::process::Command;

use super::elf;
use super::image::{PROGRAMS, USER};
use super::tree::Tree;
use crate::binary::PROJECT;
use crate::process::{output_of, read_bytes};

/// Where both rustls and Go look for the system's authorities, below the root.
pub const CA_BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";
/// The image and the .deb keep the third-party licences at the same path.
pub const LICENSES: &str = "usr/share/doc/espalier/third-party-licenses.txt";

/// The lower layer, from the conda packages in `prefix`. It changes seldom, so an upgrade need not pull it.
pub fn renderers(prefix: &Path) -> Tree {
    let mut layer = Tree::default();
    for name in ["kustomize", "helm", "sops"] {
        let file = prefix.join("bin").join(name);
        let bytes = read_bytes(&file);
        for needed in loader_and_libraries(&file, &bytes) {
            layer.program(needed.trim_start_matches('/'), read_bytes(needed.as_ref()));
        }
        layer.program(&format!("{PROGRAMS}/{name}"), bytes);
    }
    let account = format!("espalier:x:{USER}:{USER}:espalier:/home/espalier:/sbin/nologin");
    layer
        .file(CA_BUNDLE, read_bytes(&prefix.join("ssl/cacert.pem")))
        .copy("usr/share/zoneinfo", &prefix.join("share/zoneinfo"))
        .file("etc/passwd", format!("root:x:0:0:root:/:/sbin/nologin\n{account}\n"))
        .file("etc/group", format!("root:x:0:\nespalier:x:{USER}:\n"))
        .file("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
        .folder("etc/espalier", 0o755, 0)
        .folder("home/espalier", 0o755, USER)
        .folder("var/cache/espalier", 0o755, USER)
        .folder("tmp", 0o1777, 0);
    layer
}

/// The upper layer.
pub fn agent(binary: &[u8], licenses: &str) -> Tree {
    let mut layer = Tree::default();
    layer
        .program(&format!("{PROGRAMS}/espalier"), binary)
        .file("usr/share/doc/espalier/copyright", read_bytes(&Path::new(PROJECT).join("LICENSE")))
        .file(LICENSES, licenses);
    layer
}

/// The files of this machine that a program cannot start without. A position-independent Go program needs glibc's
/// loader to relocate it, even if it uses no library.
fn loader_and_libraries(file: &Path, bytes: &[u8]) -> Vec<String> {
    let program = elf::Program::parse(bytes).unwrap_or_else(|| panic!("{} is not a program", file.display()));
    let Some(loader) = program.loader else { return Vec::new() };
    let listing = output_of(Command::new(&loader).env_clear().arg("--list").arg(file));
    let libraries = listing.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned);
    libraries.chain([loader]).collect()
}
