//! Finds the programs that the lab runs, installing pinned conda-forge builds of those that are missing.
//!
//! | Variable | Effect |
//! |---|---|
//! | `KUBEBUILDER_ASSETS`, `PATH` | Searched first, in that order |
//! | `LAB_KUBERNETES` | Install and use this Kubernetes version, such as `1.30`, whatever they hold |
//! | `LAB_TOOLS` | Where to install; by default `espalier-lab` in the user's cache folder |

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::process::{files_under, output_of, read_text};

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "etcd=3.4.16";
const PYTHON: &str = "python=3.13";
pub const PLANE_PROGRAMS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kubectl", "etcd"];
const RENDER_PACKAGES: [&str; 4] = ["kustomize=5.8.1", "kubernetes-helm=4.2.0", "go-sops=3.13.1", "age=1.3.1"];
/// What the image holds beside the renderers. Helm's `dateInZone` reads the time zones.
const IMAGE_DATA: [&str; 2] = ["ca-certificates=2026.10.18", "tzdata=2026c"];
pub const RENDER_PROGRAMS: [&str; 5] = ["kustomize", "helm", "sops", "age", "age-keygen"];

const INSTALL_WITH_RATTLER: &str = "
import asyncio, sys, rattler
async def main(prefix, *specs):
    records = await rattler.solve(['conda-forge'], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
asyncio.run(main(*sys.argv[1:]))
";

/// Taken together or not at all, so that a stray kubectl of another version is never paired with our server.
static PLANE: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let install_version = |version: &str| {
        let [server, client] = ["server", "client"].map(|part| format!("kubernetes-{part}={version}"));
        install(&[&server, &client, ETCD], &PLANE_PROGRAMS)
    };
    match env::var("LAB_KUBERNETES") {
        Ok(version) => install_version(&version),
        Err(_) => find_all(&PLANE_PROGRAMS).unwrap_or_else(|| install_version(KUBERNETES)),
    }
});

static RENDERERS: LazyLock<Vec<PathBuf>> =
    LazyLock::new(|| find_all(&RENDER_PROGRAMS).unwrap_or_else(|| install(&RENDER_PACKAGES, &RENDER_PROGRAMS)));

/// The path of `etcd`, `kube-apiserver`, `kube-controller-manager`, `kubectl`, `kustomize`, `helm`, `sops`, `age`
/// or `age-keygen`; or of any other program, which must then be on `PATH`.
#[track_caller]
pub fn path(program: &str) -> PathBuf {
    let position = |programs: &[&str]| programs.iter().position(|known| *known == program);
    position(&PLANE_PROGRAMS)
        .map(|index| PLANE[index].clone())
        .or_else(|| position(&RENDER_PROGRAMS).map(|index| RENDERERS[index].clone()))
        .or_else(|| find(program))
        .unwrap_or_else(|| panic!("{program} is not on PATH; install it"))
}

/// The path of a further program, from `PATH` or else from a conda-forge package: `require("actionlint", "actionlint=1.7")`.
pub fn require(program: &str, package: &str) -> PathBuf {
    find(program).unwrap_or_else(|| pinned(program, package))
}

/// The path of a program from a conda-forge package, whatever `PATH` holds.
pub fn pinned(program: &str, package: &str) -> PathBuf {
    install(&[package], &[program]).remove(0)
}

/// A folder with the packages that go into the image, and conda's record of each. Their licences are in `licenses/`.
pub(crate) fn image_packages() -> (PathBuf, Vec<Value>) {
    // age only makes keys for the tests.
    let packages: Vec<_> = RENDER_PACKAGES.into_iter().filter(|it| !it.starts_with("age=")).chain(IMAGE_DATA).collect();
    let records = |prefix: &Path| -> Vec<Value> {
        let files = files_under(&prefix.join("conda-meta")).into_iter();
        let files = files.filter(|file| file.extension().is_some_and(|it| it == "json"));
        files.map(|file| serde_json::from_str(&read_text(&file)).expect("conda's record of a package")).collect()
    };
    let prefix = install_once(&packages.join("_").replace('=', "-"), "conda-forge", |prefix| {
        output_of(installer(&cache()).arg(prefix).args(&packages));
        // conda leaves them in its package cache, which may be emptied at any time.
        fs::create_dir(prefix.join("licenses")).expect("a folder in the tool cache");
        for record in records(prefix) {
            let [name, folder] = ["name", "extracted_package_dir"].map(|field| record[field].as_str().expect(field));
            let licenses = Path::new(folder).join("info/licenses");
            output_of(Command::new("cp").arg("-R").arg(licenses).arg(prefix.join("licenses").join(name)));
        }
    });
    let records = records(&prefix);
    (prefix, records)
}

pub fn skopeo() -> PathBuf {
    pinned("skopeo", "skopeo=1.22.0")
}

/// The last major version of Helm, since `path` gives the present one.
pub fn helm_3() -> PathBuf {
    pinned("helm", "kubernetes-helm=3.19.0")
}

/// The path of a program from PyPI, which is installed at `version` with a Python of its own.
pub fn from_pypi(program: &str, version: &str) -> PathBuf {
    let python = install(&[PYTHON], &["python"]).remove(0);
    let prefix = install_once(&format!("{program}-{version}"), "PyPI", |prefix| {
        output_of(Command::new(python).args(["-m", "venv"]).arg(prefix));
        let package = format!("{program}=={version}");
        output_of(Command::new(prefix.join("bin/python")).args(["-m", "pip", "install", "--quiet", &package]));
    });
    prefix.join("bin").join(program)
}

/// A value for `PATH` that leads to the lab's kubectl and renderers first.
pub fn search_path() -> OsString {
    let ours = [path("kubectl"), path("kustomize")].into_iter().filter_map(|file| file.parent().map(Path::to_owned));
    env::join_paths(ours.chain(folders_in("PATH"))).expect("folders without a colon in their names")
}

fn folders_in(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map(|value| env::split_paths(&value).collect()).unwrap_or_default()
}

fn find(program: &str) -> Option<PathBuf> {
    let folders = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().flat_map(folders_in);
    folders
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
        .and_then(|file| std::path::absolute(file).ok())
}

fn find_all(programs: &[&str]) -> Option<Vec<PathBuf>> {
    programs.iter().map(|program| find(program)).collect()
}

fn cache() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = variable("LAB_TOOLS").or_else(|| Some(user_cache()?.join("espalier-lab")));
    std::path::absolute(folder.expect("set HOME or LAB_TOOLS")).expect("a current folder")
}

/// Installs `packages` into a folder named after them, unless that was done before, and returns the programs' paths.
fn install(packages: &[&str], programs: &[&str]) -> Vec<PathBuf> {
    let prefix = install_once(&packages.join("_").replace('=', "-"), "conda-forge", |prefix| {
        output_of(installer(&cache()).arg(prefix).args(packages));
    });
    let files: Vec<_> = programs.iter().map(|program| prefix.join("bin").join(program)).collect();
    assert!(files.iter().all(|file| file.exists()), "{} does not hold all of {programs:?}", prefix.display());
    files
}

/// The cache's folder called `name`, which `fill` makes unless that was done before.
fn install_once(name: &str, origin: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let cache = cache();
    let prefix = cache.join(name);
    // Written last, so that an interrupted installation is started again.
    let complete = prefix.join(".complete");
    if !complete.exists() {
        fs::create_dir_all(&cache).unwrap_or_else(|error| panic!("cannot create {}: {error}", cache.display()));
        let lock = File::create(cache.join("lock")).expect("a lock file in the tool cache");
        lock.lock().expect("the tool cache's lock");
        if !complete.exists() {
            eprintln!("Installing {name} from {origin} into {}", cache.display());
            if prefix.exists() {
                fs::remove_dir_all(&prefix).expect("removal of an unfinished installation");
            }
            fill(&prefix);
            File::create(&complete).expect("a file in the tool cache");
        }
    }
    prefix
}

/// A command that takes a folder and packages, and installs the one into the other.
fn installer(cache: &Path) -> Command {
    if let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find_map(find) {
        let mut command = Command::new(conda);
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
        return command;
    }
    let python = find("python3").expect("installing the lab's programs needs micromamba, mamba, conda or python3");
    let venv = cache.join("rattler");
    output_of(Command::new(python).args(["-m", "venv"]).arg(&venv));
    output_of(Command::new(venv.join("bin/python")).args(["-m", "pip", "install", "--quiet", "py-rattler"]));
    let mut command = Command::new(venv.join("bin/python"));
    command.args(["-c", INSTALL_WITH_RATTLER]);
    command
}
