use super::*;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

fn concealing(values: &[&str]) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.extend(values.iter().copied());
    redactor
}

#[test]
fn a_value_is_masked_in_each_spelling_and_the_text_around_it_stays() {
    for (value, spelling) in [
        ("p@ss/w rd+", "p%40ss%2Fw+rd%2B"),
        ("p@ss/w rd+", "p@ss%2fw%20rd+"),
        ("p@ss/word", "p%2540ss%252Fword"),
        ("a<b\"c\\", r#"a\u003cb\"c\\"#),
        ("a<b\"c\\", r#"a\\u003cb\\\"c\\\\"#),
        ("50%41\"x", r#"50%41\"x"#),
        ("50%ca\"x", r#"50%ca\"x"#),
        ("clé😀", r"cl\u00e9\ud83d\ude00"),
        ("clé😀", r"cl\xE9\U0001F600"),
        ("clé😀", r"cl\xc3\xa9\360\237\230\200"),
        ("it's\tme", r"it''s\tme"),
        ("a<b&\"c", "a&lt;b&amp;&#34;c"),
        ("correct horse battery", "correct horse\n    battery"),
        ("ab\ncd", "YWIKY2Q="),
        ("hunter2", "68756E74657232"),
        ("hunter2", "68:75:6e:74:65:72:32"),
        ("hunter2", "NB2W45DFOIZA===="),
        ("hunter2", "dXNlcjpodW50ZXIy"),
        ("hunter2value", "dGhlIHdvcmQgaXMgaHVu\n  dGVyMnZhbHVl"),
    ] {
        assert_eq!(concealing(&[value]).mask(&format!("é <{spelling}> %20")), "é <***> %20", "{spelling}");
    }
}

#[test]
fn a_value_is_found_at_any_offset_under_any_three_encodings() {
    let encodings: [fn(&str) -> String; 6] = [
        |text| BASE64_STANDARD.encode(text),
        |text| BASE64_URL_SAFE_NO_PAD.encode(text),
        |text| hex::encode(text),
        |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string(),
        |text| url::form_urlencoded::byte_serialize(text.as_bytes()).collect(),
        |text| Value::from(text).to_string(),
    ];
    let mut random = fastrand::Rng::with_seed(12);
    let alphabet: Vec<char> = "abcXYZ019 +/=?~>&'\"\\%é😀".chars().collect();
    for _ in 0..2000 {
        let middle: String = (0..random.usize(4..20)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        let value = format!("q{middle}q");
        let mut text = value.clone();
        for _ in 0..random.usize(1..=3) {
            let [before, after] = [(); 2].map(|()| "k".repeat(random.usize(..5)));
            text = encodings[random.usize(..encodings.len())](&format!("{before}{text}{after}"));
        }
        let redactor = concealing(&[&value]);
        assert!(redactor.is_in(&text) && !redactor.is_in(&redactor.mask(&text)), "{value} in {text}");
        assert_eq!(concealing(&["another"]).mask(&text), text);
    }
}

#[test]
fn values_that_overlap_or_begin_alike_leave_nothing_behind() {
    let redactor = concealing(&["abcdef", "defghi", "pass", "password-1", "password-12x", "no"]);
    assert_eq!(redactor.mask("abcdefghi password-12 password-2 no"), "*** ***2 ***word-2 no");
    let long: String = (0..200).map(|number| format!("é{number}")).collect();
    assert_eq!(concealing(&[&long]).mask(&format!("<{long}>")), "<***>");
}

#[test]
fn each_of_thousands_of_values_is_masked() {
    let values: Vec<_> = (0..5000).map(|number| format!("password-{number}!")).collect();
    let mut redactor = Redactor::default();
    redactor.extend(values.iter().map(String::as_str));
    let text: String = values.iter().map(|value| format!("{value} {}, ", BASE64_STANDARD.encode(value))).collect();
    assert!(redactor.mask(&text) == "*** ***, ".repeat(values.len()));
}

#[test]
fn a_key_is_masked_unless_the_value_is_a_short_word() {
    let redactor = concealing(&["token-one", "token-two", "name"]);
    let mut object = json!({"hostname": "x", "token-one": "a", "token-two": "b"});
    assert!(redactor.is_within(&object));
    redactor.mask_within(&mut object);
    assert_eq!(object, json!({"hostname": "x", "***": "a", "*** (2)": "b"}));
}

#[test]
fn binary_content_is_masked_in_any_encoding_also_after_a_merge() {
    let mut random = fastrand::Rng::with_seed(3);
    let bytes: Vec<u8> = (0..500).map(|_| random.u8(..)).collect();
    let encoded = BASE64_STANDARD.encode(&bytes);
    let mut redactor = Redactor::default();
    redactor.merge(&concealing(&[&encoded]));
    let wrapped: Vec<_> = encoded.as_bytes().chunks(70).map(String::from_utf8_lossy).collect();
    for spelling in [wrapped.join("\n"), hex::encode(&bytes), BASE64_STANDARD.encode([b"x", &bytes[..]].concat())] {
        assert_eq!(redactor.mask(&format!("<{spelling}>")), "<***>");
    }
}
