//! One file's bytes to objects.

use super::*;
use crate::model::limits;
use serde_json::json;

fn read(text: &str) -> Rendered {
    read_objects("a.yaml", text.as_bytes()).unwrap()
}

fn refusal(text: impl AsRef<[u8]>) -> SyncError {
    read_objects("a.yaml", text.as_ref()).unwrap_err()
}

fn lines(text: &str) -> Vec<u32> {
    read(text).manifests.iter().map(|manifest| manifest.position.line).collect()
}

#[test]
fn values_are_what_kubectl_would_send() {
    let spec =
        "spec:\n  mode: 0644\n  on: yes\n  text: '1e3'\n  base: &b {p: 1, q: 2}\n  v: {q: 3, <<: *b, p: 4}\n  1e6: ~\n";
    let expected = json!({"mode": 420, "true": true, "text": "1e3", "base": {"p": 1, "q": 2}, "v": {"p": 4, "q": 2}, "1e+06": null});
    assert_eq!(read(&(object("a") + spec)).manifests[0].value()["spec"], expected);
}

#[test]
fn an_objects_line_is_that_of_its_first_key() {
    assert_eq!(lines(&format!("# note\n\n{}--- # next\n---\n\n{}", object("a"), object("b"))), [3, 10]);
    let one = "{\n  \"apiVersion\": \"v1\", \"kind\": \"A\"\n}";
    assert_eq!(lines(&format!("\n{one}\n{one}")), [3, 6]);
    assert_eq!(lines(&format!("{one}\n---\n{}", object("a"))), [2, 5]);
    assert_eq!(lines(&format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [{one},\n{one}]}}")), [2, 5]);
}

#[test]
fn items_of_a_typed_list_take_its_type() {
    let rendered = read("apiVersion: v1\nkind: SecretList\nitems:\n- metadata: {name: a}\n");
    assert_eq!(rendered.manifests[0].json(), r#"{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a"}}"#);
    assert!(read("apiVersion: v1\nkind: SecretList\nitems:\n").manifests.is_empty());
}

#[test]
fn a_file_saved_on_windows_reads_the_same_or_names_its_encoding() {
    let text = format!("---\n{}data:\n  v: |\n    one\n    two\n---\n{}", object("a"), object("b"));
    assert_eq!(read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).manifests, read(&text).manifests);
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_says(&refusal(utf16).message, "a.yaml:1: the file is not UTF-8");
}

#[test]
fn what_editors_and_copying_leave_behind_is_named() {
    let a = object("a");
    let cases = [
        (format!("{a}---\n{a}").replace('\n', "\r"), "CR alone"),
        (a.replacen(": ", ":\u{a0}", 1), "no-break space"),
        (format!("```yaml\n{a}```\n"), "Markdown fence"),
        (format!("{a}<<<<<<< HEAD\nv: 1\n=======\nv: 2\n>>>>>>> other\n"), "merge conflict"),
        ("// note\n{\n\"kind\": \"A\"}".into(), "JSON has no comments"),
    ];
    for (text, cause) in cases {
        assert_says(&refusal(text).message, cause);
    }
}

#[test]
fn what_kubectl_would_silently_lose_is_refused() {
    let a = object("a");
    let b = object("b");
    let cases = [
        (format!("{a}{b}"), "a.yaml:5: a top-level key is repeated"),
        (format!("{a}...\n{b}"), "a.yaml:6: a second document"),
        (format!("{a}items: []\n"), "a.yaml:1: the object has top-level items"),
        (
            "apiVersion: v1\nkind: List\nitems:\n- kind: A\n  kind: B\n".into(),
            "a.yaml:5: a key of the item is repeated",
        ),
        ("- apiVersion: v1\n  kind: A\n".into(), "a.yaml:1: the objects are in a bare list"),
        ("metadata: {name: a}\nkind: A\n".into(), "a.yaml:1: the object has no apiVersion"),
    ];
    for (text, words) in cases {
        assert_says(&refusal(text).message, words);
    }
}

#[test]
fn other_documents_and_deeper_repeats_are_warned_of() {
    let rendered = read(&format!("replicas: 2\n---\n- op: remove\n---\n{}  name: b\n", object("a")));
    assert_eq!(rendered.skipped.iter().map(|at| at.line).collect::<Vec<_>>(), [1, 3]);
    assert_eq!((names(&rendered), rendered.warnings.len()), (vec!["b".into()], 3));
    assert_says(&rendered.warnings[2], "a.yaml:9: a key is given twice");
}

#[test]
fn no_error_quotes_the_file() {
    for value in
        ["marker: [", "\"marker", "@marker", "*marker", "!!int marker", "\"\\qmarker\"", "{{ marker }}", "a\u{1}marker"]
    {
        let message = refusal(format!("{}stringData:\n  word: {value}\n", object("a"))).message;
        assert!(
            message.starts_with("a.yaml:6: ") && !message.contains("marker") && !message.contains('@'),
            "{message}"
        );
    }
}

#[test]
fn ciphertext_is_refused_but_writing_about_it_is_not() {
    let sealed = "ENC[AES256_GCM,data:eA==,iv:eA==,tag:eA==,type:str]";
    assert_says(&refusal(format!("{}sops:\n  mac: {sealed}\n", object("a"))).message, "decryption.credentials");
    assert_says(&refusal(format!("{}data:\n  v: {sealed}\n", object("a"))).message, "ciphertext");
    for start in ["", "a", "ab"] {
        let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{start}{sealed}"));
        assert_says(&refusal(format!("apiVersion: v1\nkind: Secret\ndata: {{v: {encoded}}}")).message, "ciphertext");
    }
    assert_eq!(names(&read(&format!("{}data:\n  v: It looks like \"{sealed}\"\n", object("a")))), ["a"]);
}

#[test]
fn the_deepest_object_allowed_can_be_read_back() {
    let nested = |levels: usize| format!("{}v: {}{}\n", object("a"), "[".repeat(levels), "]".repeat(levels));
    assert!(read(&nested(limits::NESTING - 1)).manifests[0].value().is_object());
    let through_an_alias = nested(limits::NESTING - 1).replace("v: [", "v: &v [") + "w: [*v]\n";
    for text in [nested(limits::NESTING), nested(200_000), through_an_alias] {
        let problem = refusal(text);
        assert_eq!(problem.code, Code::Limit);
        assert_says(&problem.message, "nesting is past the limit of 100 levels");
    }
}

#[test]
fn aliases_cannot_multiply_a_file() {
    let bomb = |levels: usize| {
        let level = |n: usize| format!("k{n}: &k{n} [{}]\n", vec![format!("*k{}", n - 1); 9].join(", "));
        format!("{}k0: &k0 {}\n{}", object("a"), "x".repeat(100), (1..=levels).map(level).collect::<String>())
    };
    assert_eq!(names(&read(&bomb(4))), ["a"]);
    assert_says(&refusal(bomb(14)).message, "alias expansion is past the limit of 4 MiB in one document");
    assert_says(&refusal(vec![bomb(4); 30].join("---\n")).message, "alias expansion is past the limit of 32 MiB");
    let files = Files { files: (0..30).map(|n| (format!("{n}.yaml"), bomb(4))).collect(), ..Files::default() };
    assert_says(&files.refusal(""), "past the limit of 32 MiB of alias expansion");
}

#[test]
fn documents_may_be_anything() {
    let documents = yaml::documents("a", b"text\n---\nnull\n---\nitems: [1]\n").unwrap();
    assert_eq!(documents, [(lines_of("a")(1), json!("text")), (lines_of("a")(5), json!({"items": [1]}))]);
}
