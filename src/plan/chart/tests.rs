use super::adoption::is_within;
use super::generated::{RenderedTwice, could_be, find, keep};
use super::masking::{rendered_twice, side_by_side};
use super::releases::{self, Course, Reached};
use crate::model::chart::{ChartHistory, ChartRecord, ChartRelease, Inputs, Operation, RenderedChart};
use crate::model::ledger::{Ledger, LedgerRoot};
use crate::model::{Digest, Owner};
use crate::plan::hook::Occasion;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

fn kept(first: Value, second: Value, in_use: Value) -> Value {
    keep(&[RenderedTwice { first, second }], &[Some(in_use)]).remove(0)
}

#[test]
fn only_what_differs_between_two_renders_is_kept() {
    let with = |word, size| json!({"env": [{"name": "WORD", "value": word}], "size": size});
    let in_use = json!({"env": [{"name": "INJECTED", "value": "x"}, {"name": "WORD", "value": "old"}], "size": 1});
    assert_eq!(kept(with("a", 2), with("b", 2), in_use), with("old", 2));
}

#[test]
fn in_a_file_a_changed_line_counts_and_a_generated_one_is_kept() {
    let pem = |body| format!("-----BEGIN X-----\n{body}\n-----END X-----\n");
    let file = |head, word, body| json!(BASE64_STANDARD.encode(format!("{head}word = {word}\n{}", pem(body))));
    let new = "port = 2\ndebug = on\n";
    let result = kept(file(new, "a", "same\nA"), file(new, "b", "same\nB"), file("port = 1\n", "old", "O\nL\nD"));
    assert_eq!(result, file(new, "old", "O\nL\nD"));
}

#[test]
fn in_a_url_a_changed_host_counts_and_the_password_is_kept() {
    let url = |word: &str, host: &str| json!(format!("db://app:{word}@{host}"));
    for (words, old, new) in [
        (["a", "b", "used"], "old", "new"),
        (["a", "b", "used"], "old", "new:5432/shop"),
        (["a/b", "c=", "u/s/ed"], "old", "new"),
    ] {
        assert_eq!(kept(url(words[0], new), url(words[1], new), url(words[2], old)), url(words[2], new));
    }
    assert_eq!(
        kept(json!("2027-01-02 10:00:01"), json!("2027-01-02 10:00:02"), json!("2026-12-01 09:30:00")),
        "2026-12-01 09:30:00"
    );
}

#[test]
fn an_object_that_is_new_quotes_the_password_in_use() {
    let url = |word| json!({"url": format!("db://app:{word}@db")});
    let secret = |word: &str| json!({"word": BASE64_STANDARD.encode(word)});
    let pairs = [
        RenderedTwice { first: url("first-word"), second: url("second-word") },
        RenderedTwice { first: secret("first-word"), second: secret("second-word") },
    ];
    assert_eq!(keep(&pairs, &[None, Some(secret("word-in-use"))]), [url("word-in-use"), secret("word-in-use")]);
}

#[test]
fn in_a_changed_file_each_password_stays_with_its_user() {
    let users = |head: &str, users: &[(&str, &str)]| {
        let each = users.iter().map(|(name, word)| format!("- name: {name}\n  password: {word}\n"));
        json!(format!("{head}{}", each.collect::<String>()))
    };
    let new = |words: [&str; 3]| users("debug\n", &[("cy", words[0]), ("bo", words[1]), ("al", words[2])]);
    let in_use = users("", &[("al", "alsWord"), ("bo", "bosWord")]);
    assert_eq!(kept(new(["c1", "b1", "a1"]), new(["c2", "b2", "a2"]), in_use), new(["c1", "bosWord", "alsWord"]));
}

/// A text with something generated in it, as each of Helm's generators makes it. `{}` in `frame` is its place.
fn generated<const N: usize>(dice: &mut fastrand::Rng, frame: &str) -> [Value; N] {
    let printable: String = (' '..='~').collect();
    let alphanumeric: String = printable.chars().filter(char::is_ascii_alphanumeric).collect();
    let alphabets = [alphanumeric.clone(), alphanumeric + "+/", printable, "0123456789".into()];
    let letters = alphabets[dice.usize(..4)].as_bytes();
    let length = dice.usize(12..40);
    let is_encoded = dice.bool();
    let shape = dice.u8(..10);
    [(); N].map(|()| {
        let word: String = (0..length).map(|_| char::from(letters[dice.usize(..letters.len())])).collect();
        let word = match shape {
            0 => format!("-----BEGIN X-----\n{}-----END X-----", format!("{word}\n").repeat(dice.usize(1..4))),
            1 => format!("2027-01-02T10:0{}:{}Z", dice.u8(..2), dice.u8(10..60)),
            // `randBytes 32`
            2 => BASE64_STANDARD.encode([(); 32].map(|()| dice.u8(..))),
            3 => {
                let key = BASE64_STANDARD.encode([(); 33].map(|()| dice.u8(..)));
                format!("-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIE{key}\n-----END PRIVATE KEY-----")
            }
            4 => format!("{:032x}", dice.u128(..)),
            _ => word,
        };
        let text = frame.replace("{}", &word);
        json!({"word": if is_encoded { BASE64_STANDARD.encode(text) } else { text }})
    })
}

#[test]
fn a_generated_value_of_any_shape_is_kept_exactly_and_an_edit_beside_it_is_seen() {
    let frames = [
        ("{}", "{}\nmore"),
        ("db://app:{}@old/shop", "db://app:{}@new/shop"),
        ("port = 1\nword = {}\nend\n", "port = 1\nword = {}\ndebug\nend\n"),
        ("first: {}\nsecond: {}\n", "first: {}\nthird: {}\n"),
    ];
    for seed in 0..4000 {
        let (frame, edited) = frames[seed as usize % frames.len()];
        let [first, second, in_use] = generated(&mut fastrand::Rng::with_seed(seed), frame);
        let [_, _, changed] = generated(&mut fastrand::Rng::with_seed(seed), edited);
        if first != second {
            assert!(could_be(&first, &second, &in_use), "seed {seed}: {first} {second} {in_use}");
            assert!(!could_be(&first, &second, &changed), "seed {seed}: {first} {second} {changed}");
            assert_eq!(kept(first, second, in_use.clone()), in_use, "seed {seed}");
        }
    }
}

#[test]
fn a_secrets_generated_keys_are_named_as_they_are_sent() {
    let secret = |word| json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"a/b": word, "c": "same"}});
    assert_eq!(find(&[RenderedTwice { first: secret("x"), second: secret("y") }])[0].fields[0].pointer, "/data/a~1b");
}

#[test]
fn two_revisions_differ_exactly_if_something_beside_the_generated_part_does() {
    let frames = [
        ("{}", "{}\nmore"),
        ("word={}", "word={};debug"),
        ("db://app:{}@old/shop", "db://app:{}@new/shop"),
        ("level = \"info\"\nword = \"{}\"\n", "level = \"debug\"\nword = \"{}\"\n"),
        ("first: {}\nsecond: {}\n", "first: {}\nthird: {}\n"),
        ("a: {} b", "a: {} c"),
        ("{}\n", "{}\nmore\n"),
        ("test{}", "production{}"),
        ("test{}", "best{}"),
        ("{}", "production{}"),
        ("bucket: {}dev\n", "bucket: {}prd\n"),
        ("{}:eu", "{}:us"),
    ];
    for seed in 0..12_000 {
        let (frame, edited) = frames[seed as usize % frames.len()];
        let [a, b, c, d] = generated(&mut fastrand::Rng::with_seed(seed), frame);
        let [_, _, e, f] = generated(&mut fastrand::Rng::with_seed(seed), edited);
        if a != b && c != d {
            let [was, same, changed] = [(a, b), (c, d), (e, f)].map(|(first, second)| RenderedTwice { first, second });
            let [before, after] = side_by_side(&was, &same);
            assert_eq!(before, after, "seed {seed}: {} {} {} {}", was.first, was.second, same.first, same.second);
            let [before, after] = side_by_side(&was, &changed);
            assert_ne!(before, after, "seed {seed}: {} {} {}", was.first, was.second, changed.first);
        }
    }
}

fn compared(was: [&str; 2], is: [&str; 2]) -> [Value; 2] {
    let [was, is] = [was, is].map(|[first, second]| RenderedTwice { first: first.into(), second: second.into() });
    side_by_side(&was, &is)
}

#[test]
fn a_changed_word_that_touches_a_generated_one_is_shown() {
    assert_eq!(
        compared(["testk3x9q0ab", "test7mzp2wcd"], ["productionu81hfy5e", "productionr4jt6vng"]),
        ["test*** (generated)", "production*** (generated)"]
    );
    assert_eq!(
        compared(["k3x9q0ab:80:k3x9q0ab", "7mzp2wcd:80:7mzp2wcd"], ["u81hfy5e:81:u81hfy5e", "r4jt6vng:81:r4jt6vng"]),
        ["*** (generated):80:*** (generated)", "*** (generated):81:*** (generated)"]
    );
}

#[test]
fn what_two_renders_share_by_chance_is_no_difference() {
    for (was, is) in [
        (["testabx9q0ab", "testabzp2wab"], ["testcd1hfycd", "testcdjt6vcd"]),
        (["c0ffee12d4b7a9e1", "c0ffe5a07c3f18b2"], ["9d41b6e0f2a7c853", "27e8a1c5b09d6f4a"]),
        (
            ["at 2027-01-02T10:59:57Z", "at 2027-01-02T10:59:58Z"],
            ["at 2027-01-02T11:00:01Z", "at 2027-01-02T11:00:02Z"],
        ),
        (["1798747998", "1798747999"], ["1798748000", "1798748001"]),
        (["node12", "node34"], ["node5", "node7"]),
    ] {
        let [before, after] = compared(was, is);
        assert_eq!(before, after, "{was:?} {is:?}");
    }
}

#[test]
fn another_kind_of_key_differs() {
    let keys = |kind| ["Ab", "Cd"].map(|body| format!("-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n"));
    let [[a, b], [c, d]] = ["RSA PRIVATE KEY", "EC PRIVATE KEY"].map(keys);
    assert_eq!(compared([&a, &b], [&c, &d])[1], "-----BEGIN EC PRIVATE KEY-----*** (generated)\n");
}

#[test]
fn a_generated_value_that_becomes_encoded_differs() {
    let words = ["key=firstPassword", "key=otherPassword"];
    let [plain, encoded] = [words.map(String::from), words.map(|it| BASE64_STANDARD.encode(it))]
        .map(|[first, second]| RenderedTwice { first: first.into(), second: second.into() });
    let [before, after] = side_by_side(&plain, &encoded);
    assert_ne!(before, after);
}

#[test]
fn a_short_word_beside_a_password_and_one_within_base64_are_compared() {
    let shown = |frame: &dyn Fn(&str) -> String| {
        let twice = RenderedTwice { first: frame("firstPassword").into(), second: frame("otherPassword").into() };
        side_by_side(&twice, &twice)[1].clone()
    };
    assert_eq!(shown(&|word| format!("{word}:80:{word},1")), "*** (generated):80:*** (generated),1");
    let header = |word: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("admin:{word}")));
    assert_eq!(shown(&header), "Basic (base64) admin:*** (generated)");
}

#[test]
fn a_generated_value_is_still_masked_after_a_patch_and_what_has_taken_its_place_is_not() {
    let chart = |word: &str| json!({"env": [format!("db://${{USER}}:{word}@db")], "key": word});
    let fields =
        find(&[RenderedTwice { first: chart("firstPassword"), second: chart("otherPassword") }]).remove(0).fields;
    let twice = rendered_twice(json!({"env": ["added", "db://al:firstPassword@db"], "key": "set"}), &fields);
    assert_eq!(side_by_side(&twice, &twice)[1], json!({"env": ["added", "db://al:*** (generated)@db"], "key": "set"}));
}

#[test]
fn a_live_object_equals_its_manifest_whatever_the_server_has_made_of_it() {
    let manifest = json!({"cpu": 0.5, "memory": "1024Mi", "paused": false, "note": "", "list": [], "image": "web:1"});
    let live = json!({"cpu": "500m", "memory": "1Gi", "image": "web:1", "uid": "1"});
    assert!(is_within(&manifest, &live, false));
    for change in [json!({"cpu": "501m"}), json!({"paused": true}), json!({"image": "web:2"}), json!({"list": [1]})] {
        assert!(!is_within(&change, &live, false), "{change}");
    }
    let versions = |version| json!({"metadata": {"labels": {"version": version}}});
    assert!(!is_within(&versions("1.10"), &versions("1.1"), false));
}

/// Renders commit `chart` as the renderer would, with `generated` for whatever is new.
fn render(records: &[ChartRecord], chart: u8, generated: u32) -> RenderedChart {
    let inputs = Inputs { chart: Digest::of([[chart]]), ..Inputs::default() };
    let record = records.first().cloned().unwrap_or_default();
    let release = match releases::course(&record, inputs, &ChartHistory::default()) {
        Course::Reuse(release) | Course::Compare(release) => ChartRelease { pieces: Vec::new(), ..release.clone() },
        Course::Render => {
            let (operation, revision) = releases::next(&record);
            let output = Digest::of([generated.to_le_bytes()]);
            ChartRelease { inputs, operation, revision, output, manifests: output, pieces: Vec::new() }
        }
    };
    RenderedChart { release, ..RenderedChart::default() }
}

#[test]
fn whatever_fails_in_between_the_same_inputs_are_rendered_once_and_installed_once() {
    let mut dice = fastrand::Rng::with_seed(2);
    let empty = Ledger::empty(&Owner::sync("ops", "shop")).root;
    for _ in 0..300 {
        let mut records = Vec::new();
        let mut last = None::<(u8, Digest, bool)>;
        let mut is_installed = false;
        for step in 0..20 {
            let commit = dice.u8(..3);
            let mut plan = releases::plan(
                &LedgerRoot { charts: records.clone(), ..empty.clone() },
                render(&records, commit, step),
                false,
            );
            if let Some((earlier, output, was_applied)) = last.filter(|(earlier, ..)| *earlier == commit) {
                assert!(
                    plan.release.output == output && !plan.release.pieces.is_empty(),
                    "{earlier} was rendered again"
                );
                assert_eq!(plan.occasion.is_none(), was_applied);
            }
            assert_eq!(plan.occasion == Some(Occasion::Install), !is_installed);
            assert!(is_installed || plan.release.operation != Operation::Upgrade);
            plan.release.pieces = vec!["piece".into()];
            let progress = Reached { has_written: dice.bool(), is_applied: dice.bool() };
            records = releases::records(&records, std::slice::from_ref(&plan), progress);
            is_installed |= progress.is_applied;
            last = Some((commit, plan.release.output, progress.is_applied || plan.occasion.is_none()));
        }
    }
}

#[test]
fn a_record_follows_its_chart_and_is_not_taken_from_one_that_stays() {
    let records = [ChartRecord { folder: "old".into(), name: "db".into(), ..ChartRecord::default() }];
    let found = |folders: &[&str]| {
        let folders: Vec<_> = folders.iter().map(|folder| (*folder).to_owned()).collect();
        releases::record_of(
            &records,
            &RenderedChart { folder: "new".into(), name: "db".into(), ..Default::default() },
            &folders,
        )
        .is_some()
    };
    assert!(found(&["new"]) && !found(&["new", "old"]));
}

#[test]
fn users_of_one_base_never_get_each_others_records() {
    let record = |folder: &&str| ChartRecord { folder: folder.to_string(), ..ChartRecord::default() };
    let records_taken = |before: &[&str], after: &[&str]| {
        let records: Vec<_> = before.iter().map(record).collect();
        let folders: Vec<_> = after.iter().map(|folder| folder.to_string()).collect();
        let of = |folder: &String| {
            let chart = RenderedChart { folder: folder.clone(), ..RenderedChart::default() };
            releases::record_of(&records, &chart, &folders)
                .map(|it| records.iter().position(|other| other == it).unwrap())
        };
        folders.iter().map(of).collect::<Vec<_>>()
    };
    let remote = ["eu > https://h/b@v1//x#db/db", "us > https://h/b@v1//x#db/db"];
    assert_eq!(
        records_taken(&remote, &["us > https://h/b@v2//x#db/db", "eu > https://h/b@v2//x#db/db"]),
        [Some(1), Some(0)]
    );
    assert_eq!(records_taken(&remote[..1], &remote[1..]), [None]);
    assert_eq!(records_taken(&["eu > old#db/db"], &["eu > new#db/db"]), [Some(0)]);
    assert_eq!(records_taken(&["eu > old#db/db"], &["eu > new#db/db", "us > new#db/db"]), [None, None]);
    assert_eq!(
        records_taken(&["eu > old#db/db", "us > old#db/db"], &["eu > new#db/db", "us > new#db/db"]),
        [None, None]
    );
}

#[test]
fn a_chart_takes_no_record_of_another_name_or_one_of_several_namesakes() {
    let found = |records: &[(&str, &str)], folders: &[&str]| {
        let record = |(folder, name): &(&str, &str)| ChartRecord {
            folder: folder.to_string(),
            name: name.to_string(),
            ..ChartRecord::default()
        };
        let records: Vec<_> = records.iter().map(record).collect();
        let folders: Vec<_> = folders.iter().map(|folder| folder.to_string()).collect();
        let chart = RenderedChart { folder: "x".into(), name: "db".into(), ..RenderedChart::default() };
        releases::record_of(&records, &chart, &folders).map(|record| record.folder.clone())
    };
    assert_eq!(found(&[("x", "old-name")], &["x"]).unwrap(), "x");
    assert_eq!(found(&[("x", "web"), ("y", "db")], &["x"]).unwrap(), "y");
    assert_eq!(found(&[("x", "web"), ("y", "db")], &["x", "y"]), None);
    assert_eq!(found(&[("one|y", "db"), ("one|x", "db")], &["x", "y"]).unwrap(), "one|x");
    assert_eq!(found(&[("one|x", "db"), ("two|x", "db")], &["x"]), None);
}
