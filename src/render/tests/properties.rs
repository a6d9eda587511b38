//! Seeded property tests. `ESPALIER_TEST_ROUNDS` multiplies their rounds.

use super::*;
use crate::model::yaml::to_yaml;
use fastrand::Rng;
use serde_json::json;

#[rustfmt::skip]
const WORDS: [&str; 72] = [
    "", " ", "  ", "\n", "\n", "\n\n", "\t", "\r", "a", "b c", "y", "No", "null", "~", "0", "1", "644", "e3", "x", "0b", "_", ".", "+",
    "-", "- ", "---", "...", ":", ": ", "#", " #", "?", "? ", ",", "[", "]", "{", "}", "&a ", "*a", "!", "!!int ", "|", ">", "'", "\"", "\\",
    "%", "@", "<<", "<<: ", "=", ".inf", "é", "😀", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}", "\u{0}", "\u{7f}", "\u{ffff}",
    "$", "${", "${v", "${UP", ":=", "/", "//", "^", "*", "items: ",
];

fn rounds(usual: u64) -> impl Iterator<Item = Rng> {
    (0..usual * std::env::var("ESPALIER_TEST_ROUNDS").map_or(1, |times| times.parse().unwrap())).map(Rng::with_seed)
}

fn text(rng: &mut Rng) -> String {
    let repeats = if rng.u8(..) == 0 { 400 } else { 1 };
    (0..rng.usize(..5)).map(|_| WORDS[rng.usize(..WORDS.len())]).collect::<String>().repeat(repeats)
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 7 } else { 11 }) {
        0 => [json!(null), json!(true), json!(1e300), json!(-1.5e-9)][rng.usize(..4)].clone(),
        1 => json!(rng.i64(..) >> rng.u8(..64)),
        2 => json!(f64::from(rng.i16(..)) + 0.25),
        3..=6 => text(rng).into(),
        7 | 8 => (0..rng.usize(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => Value::Object((0..rng.usize(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect()),
    }
}

fn mutate(rng: &mut Rng, sample: &str) -> String {
    let mut text: Vec<char> = sample.chars().collect();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=text.len());
        let end = text.len().min(start + rng.usize(..4));
        text.splice(start..end, WORDS[rng.usize(..WORDS.len())].chars());
    }
    text.into_iter().collect()
}

#[test]
fn printed_yaml_and_json_read_back_as_the_same_text() {
    for mut rng in rounds(3000) {
        let object = json!({"apiVersion": "v1", "kind": "A", "spec": value(&mut rng, 3)});
        for text in [to_yaml(&object), format!("{object:#}")] {
            let read = read_objects("a", text.as_bytes()).unwrap_or_else(|problem| panic!("{problem} in {text:?}"));
            assert_eq!(read.manifests[0].json(), object.to_string(), "{text:?}");
        }
    }
}

#[test]
fn a_damaged_file_is_refused_by_name_or_gives_whole_objects() {
    let samples = [
        "apiVersion: v1\nkind: A\nbase: &a {p: 0x1F, q: [1.5, ~]}\nv:\n  <<: [*a]\n  ? k\n  : !!binary aGk=\n  t: |+\n    x\n\n---\n- \"\\u00e9\"\n",
        "apiVersion: v1\nkind: AList\nitems:\n- &a\n  metadata: {name: a}\n- *a\n...\n",
        "{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [{\"apiVersion\": \"v1\", \"kind\": \"A\"}]}\n{\"a\": 1e3}",
    ];
    for mut rng in rounds(3000) {
        for text in samples.map(|sample| mutate(&mut rng, sample)) {
            match read_objects("a.yaml", text.as_bytes()) {
                Ok(read) => assert!(read.manifests.iter().all(|it| it.value()["kind"].is_string()), "{text:?}"),
                Err(problem) => assert!(problem.message.starts_with("a.yaml:"), "{problem} in {text:?}"),
            }
        }
    }
}

#[test]
fn substitution_keeps_escaped_text_and_never_touches_other_fields() {
    let options = variables::options();
    let fill = |text: &str| {
        let object = json!({"apiVersion": "v1", "kind": "A", "v": text});
        let rendered = Files::of(&[("a.json", &object.to_string())]).render("", &options, &Cache::default())?;
        Ok::<_, String>(rendered.manifests[0].value())
    };
    for mut rng in rounds(2000) {
        let plain = format!("a{}z$", text(&mut rng));
        assert_eq!(fill(&plain.replace('$', "$$")).unwrap()["v"], plain);
        let sample = ["${list}${gone:=${v:1:-2}}", "${UP##*[a-É]?} ${v//e/${#UP}}", "${q}${UP: -2}${lines%\\c}${q}"]
            [rng.usize(..3)];
        match fill(&mutate(&mut rng, sample)) {
            Ok(object) => assert_eq!((object.as_object().unwrap().len(), &object["kind"]), (3, &json!("A"))),
            Err(message) => assert_says(&message, "a.json:1: "),
        }
    }
}

#[test]
fn every_path_that_is_accepted_stays_in_the_tree() {
    for mut rng in rounds(2000) {
        let mut path = || {
            (0..rng.usize(1..5))
                .map(|_| ["a", "b", "..", ".", "", "one", "two"][rng.usize(..7)])
                .collect::<Vec<_>>()
                .join("/")
        };
        let one = format!("-> {}", path());
        let two = format!("-> {}", path());
        let wanted = path();
        let files = Files::of(&[("a/b", ""), ("a/one", &one), ("two", &two)]);
        if let Some(real) = paths::follow("a", &wanted).and_then(|path| paths::resolve(&files, &path).ok()?) {
            assert!(["", "a", "a/b"].contains(&real.path.as_str()), "{wanted} led to {}", real.path);
        }
    }
}
