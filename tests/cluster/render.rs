//! Rendering with the real kustomize, Helm and sops.

pub mod helm;
mod kustomize;
mod sops;

use crate::world;
use espalier_lab::{Invocation, Run, Value, World, documents, json};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Commits the repository, and prepares `render` for a Sync of it with `spec`.
fn rendering(w: &World, spec: Value) -> Invocation {
    w.repo.commit();
    w.espalier(&["render", "--config", &w.config(w.document("shop", spec)), "-o", "json", "--show-secrets"])
}

fn render(w: &World, spec: Value) -> Run {
    rendering(w, spec).run()
}

fn items(run: Run) -> Vec<Value> {
    run.ok().json()["items"].as_array().unwrap().clone()
}

fn names(run: Run) -> Vec<String> {
    items(run).iter().map(|item| item["metadata"]["name"].as_str().unwrap().into()).collect()
}

/// A YAML stream as kubectl reads it.
fn by_kubectl(w: &World, stream: &str) -> Vec<Value> {
    let read = w.kubectl_with(&["patch", "--local", "-f", "-", "--type=merge", "-p", "{}", "-o", "json"], stream);
    serde_json::Deserializer::from_str(&read).into_iter().map(Result::unwrap).collect()
}

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name)
}

/// Makes `PATH` hold one program, which notes each run but `version` in the returned file and then runs the real one.
pub fn only_on_path(w: &World, program: &str) -> PathBuf {
    let (real, log) = (espalier_lab::tools::path(program), w.home.join("runs"));
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = version ] || echo \"$PWD\" >> '{}'\nexec '{}' \"$@\"\n",
        log.display(),
        real.display()
    );
    fs::set_permissions(w.write(&format!("bin/{program}"), script), fs::Permissions::from_mode(0o755)).unwrap();
    w.set_env("PATH", w.home.join("bin"));
    log
}

#[test]
fn kubectl_reads_printed_yaml_as_the_objects_that_were_read() {
    let w = world();
    let words = [
        "",
        " ",
        "\n",
        "\n\n",
        "\t",
        "\r",
        "yes",
        "N",
        "~",
        "0644",
        "1e3",
        "0b",
        "0x",
        "1",
        "_",
        ".",
        "-",
        "---",
        ":",
        " #",
        "?",
        "[",
        "*",
        "|",
        "'",
        "\"",
        "\\",
        "<<",
        "=",
        ".inf",
        "2024-01-02",
        "é",
        "😀",
        "\u{85}",
        "\u{a0}",
        "\u{2028}",
        "\u{feff}",
        "\u{7f}",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = || (0..rng.usize(1..5)).map(|_| words[rng.usize(..words.len())]).collect::<String>();
    let mut pairs: Vec<Value> = (0..5000).map(|_| json!({text(): [text()]})).collect();
    pairs.push(json!({"k".repeat(2000): {"a": [0.5, 1e300, -7, null, {}, [[]]]}}));
    let object =
        json!({"apiVersion": "example.com/v1", "kind": "Words", "metadata": {"name": "a"}, "spec": {"pairs": pairs}});
    w.write("words/a.json", object.to_string());
    let printed = w.run(&["render", "--dir", "words"]).ok().out;
    let read = by_kubectl(&w, &printed);
    for (read, written) in read[0]["spec"]["pairs"].as_array().unwrap().iter().zip(&pairs) {
        assert_eq!(read, written);
    }
    assert_eq!(read, [object]);
}

#[test]
fn oversized_input_is_refused_in_little_memory() {
    let w = world();
    let head = documents(&[espalier_lab::config_map("a", "")]);
    let level = |n: usize| format!("k{n}: &k{n} [{}]\n", vec![format!("*k{}", n - 1); 9].join(", "));
    w.write("aliases/input.yaml", format!("k0: &k0 [x, x]\n{}", (1..14).map(level).collect::<String>()));
    w.write("nested/input.yaml", format!("spec: {}", "[".repeat(200_000)));
    fs::File::options().append(true).open(w.write("huge/input.yaml", head)).unwrap().set_len(300_000_000).unwrap();
    for folder in ["aliases", "nested", "huge"] {
        let limited = ["-c", "ulimit -d 262144; exec \"$0\" render --dir \"$1\"", w.program.to_str().unwrap(), folder];
        w.tool("sh", &limited).run().failed().says("input.yaml").says("limit");
    }
}

#[test]
fn a_missing_program_is_named_with_where_to_get_it() {
    let w = world();
    w.repo.write("a/kustomization.yaml", "resources: []").write("b/Chart.yaml", "name: b");
    rendering(&w, json!({}))
        .env("PATH", &w.home)
        .run()
        .failed()
        .says("install-renderers kustomize")
        .says("install-renderers helm");
}
