//! `cargo lab release`: every file of a release, for this machine's architecture. `docs/releasing.md` lists them.

pub mod chart;
mod checksums;
mod components;
mod elf;
pub mod image;
mod layers;
mod licenses;
mod reference;
mod sbom;
mod tree;
mod trial;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use reference::Reference;
pub use tree::Tree;
pub use trial::try_out;

use crate::binary::{PROJECT, build_static};
use crate::process::{output_of, read_bytes, scratch};
use crate::repo::write_file;
use crate::tools;

/// As Debian and OCI both spell it.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(clap::Args)]
pub struct Options {
    /// Where to write the files
    #[arg(long, default_value = "dist", value_name = "FOLDER")]
    pub out: PathBuf,
    /// The image's name, in its archive, install.yaml, the chart and `espalier install` [default: espalier:VERSION]
    #[arg(long, value_name = "NAME:TAG")]
    pub image: Option<Reference>,
    /// Pack this static binary of the same sources, and do not build one
    #[arg(long, value_name = "FILE")]
    pub espalier: Option<PathBuf>,
}

/// Writes the release and prints its sizes. The error says which input is refused.
pub fn build(options: &Options) -> Result<(), String> {
    if !cfg!(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))) {
        return Err("a release is built on Linux with glibc, on amd64 or arm64".into());
    }
    if let Some(given) = &options.espalier {
        require_static(given)?;
    }
    // What can be missing is looked for before the long compile.
    tools::path("dpkg-shlibdeps");
    let (prefix, records) = tools::image_packages();
    let (linked, bundled) = (components::linked(), components::bundled(&prefix, &records));
    let out = &options.out;
    fs::create_dir_all(out).map_err(|error| format!("cannot create {}: {error}", out.display()))?;

    let compile = || build_static(options.image.as_ref().map(Reference::to_string).as_deref());
    let program = std::path::absolute(options.espalier.clone().unwrap_or_else(compile)).expect("a current folder");
    let binary = require_static(&program)?;
    let version = &linked[0].version;
    if ask(&program, &["--version"]).split_whitespace().take(2).ne(["espalier", version]) {
        return Err(format!("{} is not espalier {version}; build it from this checkout", program.display()));
    }
    let image = options.image.clone().map_or_else(|| format!("espalier:{}", version.replace('+', "_")).parse(), Ok)?;

    let install = ask(&program, &["install", "--image", &image.to_string()]);
    let licenses = licenses::text(&linked, &bundled);
    let layers = [layers::renderers(&prefix), layers::agent(&binary, &licenses)];
    let executable = format!("espalier-linux-{ARCHITECTURE}");
    let mut files = vec![
        (executable.clone(), binary),
        debian_package(&program, &licenses),
        (format!("espalier-image-{ARCHITECTURE}.tar"), image::archive(&image, version, &layers)),
        (format!("espalier-{version}.tgz"), chart::package(&install, version, &image)),
        ("install.yaml".into(), install.into()),
        (format!("espalier-{ARCHITECTURE}.cdx.json"), format!("{:#}\n", sbom::cyclonedx(&linked, &bundled)).into()),
        (format!("licenses-{ARCHITECTURE}.txt"), licenses.into()),
    ];
    files.push((checksums::FILE.into(), checksums::list(&files).into()));

    let mebibytes = |bytes: usize| bytes as f64 / f64::from(1 << 20);
    for (name, bytes) in files {
        println!("{:8.2} MiB  {}", mebibytes(bytes.len()), out.join(&name).display());
        write_file(&out.join(name), bytes);
    }
    fs::set_permissions(out.join(executable), PermissionsExt::from_mode(0o755)).expect("a file that we wrote");
    println!("The image {image} unpacks to {:.1} MiB.", mebibytes(layers.iter().map(Tree::size).sum()));
    Ok(())
}

fn require_static(program: &Path) -> Result<Vec<u8>, String> {
    let name = program.display();
    let bytes = fs::read(program).map_err(|error| format!("cannot read {name}: {error}"))?;
    match elf::Program::parse(&bytes) {
        None => Err(format!("{name} is not a Linux program for {ARCHITECTURE}")),
        Some(elf::Program { loader: Some(loader) }) => {
            Err(format!("{name} is not static, since it needs {loader}; link it with -C target-feature=+crt-static"))
        }
        Some(_) => Ok(bytes),
    }
}

/// Runs espalier with no variables, since they stand in for flags.
fn ask(program: &Path, arguments: &[&str]) -> String {
    output_of(Command::new(program).args(arguments).env_clear())
}

fn debian_package(program: &Path, licenses: &str) -> (String, Vec<u8>) {
    let folder = scratch();
    let licenses_file = folder.path().join("licenses");
    write_file(&licenses_file, licenses);
    let mut pack = Command::new(Path::new(PROJECT).join("packaging/deb.sh"));
    pack.env("DEB_LICENSES", licenses_file).env("SOURCE_DATE_EPOCH", tree::TIME.to_string());
    // Ubuntu's default is zstd, which Debian 11 cannot read.
    pack.env("DPKG_DEB_COMPRESSOR_TYPE", "xz");
    let package = PathBuf::from(output_of(pack.arg(program).arg(folder.path())).trim());
    (package.file_name().expect("a package's name").display().to_string(), read_bytes(&package))
}

/// A string in JSON that must have one there.
#[track_caller]
fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string, but found {value}"))
}

/// The items of a list in JSON; none if it is missing.
fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
