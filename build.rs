//! Takes a digest of the source, and links the release binary so that a running agent maps fewer of its pages.
//!
//! The kernel maps a program in runs of many pages, so code that never runs costs memory when it lies beside code that
//! does. The flags here change only where things lie, and each is left out on a system that cannot use it.

use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Crates and modules that only some commands or settings run. Each is laid out in one piece, after the rest.
const OPTIONAL_MODULES: &str = "
    espalier::controllers espalier::compat espalier::resolve::tree espalier::render::helm espalier::render::kustomize
    regex_automata regex_syntax aho_corasick semver tar ureq ureq_proto espalier::network::oci espalier::source::artifact
    espalier::notify espalier::render::sops espalier::render::set espalier::render::go_templates
    espalier::web::page espalier::web::live espalier::web::backend espalier::web::questions maud espalier::ops
    espalier::cli::import espalier::cli::install espalier::cli::migrate espalier::cli::status espalier::cli::why
    espalier::cli::diff espalier::cli::view espalier::resolve::compare similar schemars clap_complete clap_mangen
    cel antlr4rust chrono jsonpath_rust pest espalier::web::login openidconnect oauth2 espalier::source::signature
    pgp rsa dsa p256 p384 p521 k256 elliptic_curve curve25519_dalek num_bigint_dig primeorder ecdsa cx448 zeroize
    backtrace_rs gimli addr2line rustc_demangle";
const OPTIONAL_LIBRARIES: [&str; 2] = ["openssl_sys", "libssh2_sys"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let is_release = variable("PROFILE") == "release";
    // Two commits of one version may render differently, so neither may trust what the other has recorded. A debug
    // build goes by the version alone, or each edit would compile every test again.
    let mut hasher = DefaultHasher::new();
    variable("CARGO_PKG_VERSION").hash(&mut hasher);
    for path in ["src", "Cargo.lock"].into_iter().filter(|_| is_release) {
        println!("cargo::rerun-if-changed={path}");
        hash_files(Path::new(path), &mut hasher)?;
    }
    println!("cargo::rustc-env=ESPALIER_SOURCE_DIGEST={:016x}", hasher.finish());
    if !is_release || variable("TARGET") != variable("HOST") {
        return Ok(());
    }
    let folder = PathBuf::from(variable("OUT_DIR"));
    let script = folder.join("layout.ld");
    fs::write(&script, linker_script())?;
    fs::write(folder.join("probe.rs"), "fn main() {}")?;
    // Packed relocations take 30 kB in place of 2 MB, and need glibc 2.36.
    for flag in [format!("-T{}", script.display()), "-Wl,-z,pack-relative-relocs".to_owned()] {
        if links_and_runs(&variable("RUSTC"), &folder, &flag) {
            println!("cargo::rustc-link-arg-bin=espalier={flag}");
        }
    }
    Ok(())
}

fn hash_files(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        fs::read(path)?.hash(hasher);
    } else if path.is_dir() {
        let mut children = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        // Editors leave such files.
        children.retain(|child| {
            child
                .file_name()
                .and_then(|name| name.to_str())
                .is_some_and(|name| !name.starts_with('.') && !name.ends_with('~'))
        });
        children.sort();
        children.iter().try_for_each(|child| hash_files(child, hasher))?;
    }
    Ok(())
}

fn linker_script() -> String {
    let modules = OPTIONAL_MODULES.split_whitespace().map(|module| {
        // A mangled name spells a path one way where it is a function's own, and another way inside a type.
        let own: String = module.split("::").map(|part| format!("{}{part}", part.len())).collect();
        format!("*(.text.*[!0-9]{own}[0-9]* .text.*${}..*)\n", module.replace("::", ".."))
    });
    let libraries = OPTIONAL_LIBRARIES.map(|library| format!("*lib{library}*:*(.text .text.*)\n"));
    let sections: String = modules.chain(libraries).collect();
    format!("SECTIONS {{ .text.optional : {{\n*(.text.*core..fmt..Debug*)\n{sections}}} }} INSERT AFTER .text;\n")
}

fn links_and_runs(rustc: &str, folder: &Path, flag: &str) -> bool {
    let succeeds = |command: &mut Command| command.current_dir(folder).output().is_ok_and(|it| it.status.success());
    succeeds(Command::new(rustc).args(["probe.rs", &format!("-Clink-arg={flag}")]))
        && succeeds(&mut Command::new(folder.join("probe")))
}
