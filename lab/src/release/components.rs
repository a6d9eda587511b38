//! Finds out what a release is made of, for the SBOM and the licence texts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{ARCHITECTURE, items, text};
use crate::binary::{PROJECT, cargo};
use crate::process::{files_under, output_of, read_text};

#[derive(Default)]
pub struct Component {
    pub name: String,
    pub version: String,
    /// The package URL, which identifies it.
    pub purl: String,
    /// An SPDX expression; empty if it declares none.
    pub license: String,
    pub authors: Vec<String>,
    /// The digest of the package that it came in.
    pub sha256: Option<String>,
    pub license_files: Vec<PathBuf>,
    /// The package URLs of what it uses.
    pub uses: BTreeSet<String>,
}

impl Component {
    fn new(kind: &str, name: &str, version: &str, license: &str) -> Self {
        let purl = purl(kind, name, version);
        Self { name: name.into(), version: version.into(), purl, license: license.into(), ..Self::default() }
    }
}

fn purl(kind: &str, name: &str, version: &str) -> String {
    format!("pkg:{kind}/{name}@{}", version.replace('+', "%2B"))
}

/// A C library whose sources are in a crate, under a licence of its own.
struct Vendored {
    name: &'static str,
    license: &'static str,
    carrier: &'static str,
    license_files: &'static [&'static str],
    /// The header and macro that give its version, unless that follows the `+` in the crate's.
    version_in: Option<(&'static str, &'static str)>,
}

const VENDORED: [Vendored; 5] = [
    Vendored {
        name: "libgit2",
        license: "GPL-2.0-only WITH GCC-exception-2.0",
        carrier: "libgit2-sys",
        license_files: &["libgit2/COPYING", "libgit2/deps/llhttp/LICENSE-MIT", "libgit2/deps/pcre2/LICENCE.md"],
        version_in: None,
    },
    // It has no version of its own, so it goes by libgit2's.
    Vendored {
        name: "libgit2-xdiff",
        license: "LGPL-2.1-or-later",
        carrier: "libgit2-sys",
        license_files: &["libgit2/deps/xdiff/xdiff.h"],
        version_in: None,
    },
    Vendored {
        name: "libssh2",
        license: "BSD-3-Clause",
        carrier: "libssh2-sys",
        license_files: &["libssh2/COPYING", "libssh2/src/blowfish.c", "libssh2/src/bcrypt_pbkdf.c"],
        version_in: Some(("libssh2/include/libssh2.h", "LIBSSH2_VERSION")),
    },
    Vendored {
        name: "openssl",
        license: "Apache-2.0",
        carrier: "openssl-src",
        license_files: &["openssl/LICENSE.txt"],
        version_in: None,
    },
    Vendored {
        name: "zlib",
        license: "Zlib",
        carrier: "libz-sys",
        license_files: &["src/zlib/LICENSE"],
        version_in: Some(("src/zlib/zlib.h", "ZLIB_VERSION")),
    },
];

/// What is in the binary. The first is espalier itself.
pub fn linked() -> Vec<Component> {
    let metadata =
        output_of(cargo().args(["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]));
    let metadata: Value = serde_json::from_str(&metadata).expect("cargo's metadata");
    let packages = items(&metadata["packages"]);
    let mut all = crates(packages);
    let others = VENDORED.iter().map(|library| vendored(library, packages)).chain([rust(), glibc()]);
    for other in others {
        all[0].uses.insert(other.purl.clone());
        all.push(other);
    }
    all
}

/// `cargo metadata` alone would also count what only the tests and the lab switch on.
fn crates(packages: &[Value]) -> Vec<Component> {
    let flags = ["--locked", "--package=espalier", "--edges=normal,no-proc-macro", "--prefix=depth", "--color=never"];
    let (tree, digests) = (output_of(cargo().arg("tree").args(flags).arg("--format= {p}")), locked_digests());
    let (mut all, mut parents) = (Vec::<Component>::new(), Vec::<usize>::new());
    for line in tree.lines() {
        let [depth, name, version, ..] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("cargo tree: {line}") };
        let version = version.trim_start_matches('v');
        let purl = purl("cargo", name, version);
        parents.truncate(depth.parse().expect("a depth"));
        if let Some(&parent) = parents.last() {
            all[parent].uses.insert(purl.clone());
        }
        parents.push(all.iter().position(|known| known.purl == purl).unwrap_or_else(|| {
            let package = packages.iter().find(|it| it["name"] == name && it["version"] == version).expect(line);
            all.push(Component { sha256: digests.get(&purl).cloned(), ..of_crate(package) });
            all.len() - 1
        }));
    }
    all[1..].sort_by(|a, b| a.purl.cmp(&b.purl));
    all
}

fn of_crate(package: &Value) -> Component {
    // Old crates write a slash for OR.
    let license = text(&package["license"]).split('/').map(str::trim).collect::<Vec<_>>().join(" OR ");
    let entries = fs::read_dir(folder_of(package)).expect("a crate's sources");
    let paths = entries.map(|entry| entry.expect("a folder's entry").path()).filter(|path| is_license(path));
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    Component {
        authors: items(&package["authors"]).iter().map(|author| text(author).into()).collect(),
        license_files: files,
        ..Component::new("cargo", text(&package["name"]), text(&package["version"]), &license)
    }
}

fn folder_of(package: &Value) -> &Path {
    Path::new(text(&package["manifest_path"])).parent().expect("a crate's folder")
}

fn is_license(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    ["licen", "unlicen", "copying", "copyright", "notice", "patents"].iter().any(|start| name.starts_with(start))
        && !name.ends_with(".go")
}

/// The digests in `Cargo.lock`, by package URL.
fn locked_digests() -> BTreeMap<String, String> {
    let digest = |entry: &str| {
        let field =
            |name| entry.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = \"")?.strip_suffix('"'));
        Some((purl("cargo", field("name")?, field("version")?), field("checksum")?.into()))
    };
    read_text(&Path::new(PROJECT).join("Cargo.lock")).split("[[package]]").filter_map(digest).collect()
}

fn vendored(library: &Vendored, packages: &[Value]) -> Component {
    let package = packages.iter().find(|it| it["name"] == library.carrier).expect(library.carrier);
    let version = match library.version_in {
        None => text(&package["version"]).split_once('+').map(|(_, version)| version.to_owned()),
        Some((header, name)) => read_text(&folder_of(package).join(header))
            .lines()
            .find_map(|line| Some(line.strip_prefix(&format!("#define {name} "))?.trim().trim_matches('"').to_owned())),
    };
    let version =
        version.unwrap_or_else(|| panic!("{} does not give the version of {}", library.carrier, library.name));
    Component {
        license_files: library.license_files.iter().map(|file| folder_of(package).join(file)).collect(),
        ..Component::new("generic", library.name, &version, library.license)
    }
}

fn rust() -> Component {
    let said = output_of(Command::new("rustc").arg("--version").current_dir(PROJECT));
    let version = said.split(' ').nth(1).expect("rustc's version");
    let authors = vec!["The Rust Project Developers".into()];
    Component { authors, ..Component::new("generic", "rust-std", version, "MIT OR Apache-2.0") }
}

/// This machine's. It is linked into the binary, and its loader is in the image.
fn glibc() -> Component {
    let version = output_of(Command::new("dpkg-query").args([
        "--show",
        "--showformat=${Version}",
        &format!("libc6-dev:{ARCHITECTURE}"),
    ]));
    let system = read_text("/etc/os-release".as_ref());
    let vendor = system.lines().find_map(|line| line.strip_prefix("ID=")).expect("an ID in /etc/os-release");
    Component {
        license_files: ["doc/libc6-dev/copyright", "common-licenses/LGPL-2.1"]
            .map(|file| Path::new("/usr/share").join(file))
            .into(),
        ..Component::new(&format!("deb/{}", vendor.trim_matches('"')), "libc6", &version, "LGPL-2.1-or-later")
    }
}

/// What only the image holds: the conda packages in `prefix`, and the Go modules in their programs.
pub fn bundled(prefix: &Path, records: &[Value]) -> Vec<Component> {
    let (mut packages, mut modules) = (Vec::new(), BTreeMap::new());
    for record in records {
        let [name, version, license, build] = ["name", "version", "license", "build"].map(|it| text(&record[it]));
        // The record has the licence of conda-forge's recipe, and the certificates are Mozilla's.
        let license = if name == "ca-certificates" { "MPL-2.0" } else { license };
        let mut package = Component::new("conda", name, version, license);
        package.purl += &format!("?build={build}&channel=conda-forge");
        package.sha256 = record["sha256"].as_str().map(str::to_owned);
        package.license_files = files_under(&prefix.join("licenses").join(name));
        // For a module under the MPL, conda-forge puts its sources there too.
        package.license_files.retain(|file| is_license(file));
        for program in items(&record["files"]).iter().map(text).filter(|file| file.starts_with("bin/")) {
            for module in go_modules(&read_text(&prefix.join(program)), version) {
                package.uses.insert(module.purl.clone());
                modules.insert(module.purl.clone(), module);
            }
        }
        packages.push(package);
    }
    packages.into_iter().chain(modules.into_values()).collect()
}

/// Go's linker writes its own version and the list of modules into each program, as text. The program's own module has
/// no version there, and is given that of its package.
fn go_modules(program: &str, own_version: &str) -> Vec<Component> {
    let module = |name: &str, version: &str| Component::new("golang", name, version, "");
    let listed = program.lines().filter_map(|line| match line.split('\t').take(3).collect::<Vec<_>>()[..] {
        ["mod", name, _] => Some(module(name, &format!("v{own_version}"))),
        ["dep", name, version] if version.starts_with('v') => Some(module(name, version)),
        _ => None,
    });
    let go_version = |after_mark: &str| {
        let header: String = after_mark.chars().take(48).collect();
        let version = header.split_once("go1.")?.1.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.to_owned();
        Some(module("stdlib", &format!("1.{version}")))
    };
    listed.chain(program.split(" Go buildinf:").skip(1).find_map(go_version)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_go_program_has_its_own_module_and_the_standard_library() {
        let program = crate::tools::path("kustomize");
        let purls: Vec<_> = go_modules(&read_text(&program), "1.2.3").into_iter().map(|it| it.purl).collect();
        let has = |start: &str| purls.iter().any(|purl| purl.starts_with(&format!("pkg:golang/{start}")));
        assert!(
            has("sigs.k8s.io/kustomize/kustomize/v5@v1.2.3") && has("stdlib@1.") && has("github.com/"),
            "{purls:?}"
        );
    }
}
