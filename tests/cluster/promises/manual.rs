//! docs/promises.md names only tests that exist.

use std::fs::read_to_string;
use std::path::Path;

#[test]
fn every_promise_names_tests_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = read_to_string(root.join("docs/promises.md")).unwrap();
    let is_promise = |section: &&str| section.starts_with(|first: char| first.is_ascii_digit());
    let promises: Vec<_> = page.split("\n## ").filter(is_promise).collect();
    assert_eq!(promises.len(), 12);
    for promise in promises {
        let links: Vec<_> = promise.lines().filter_map(|line| line.strip_prefix("- [`")).collect();
        assert!(!links.is_empty(), "no test holds promise {promise}");
        for link in links {
            let (name, file) = link.trim_end_matches(')').split_once("`](../").unwrap();
            let code = read_to_string(root.join(file)).unwrap_or_default();
            assert!(code.contains(&format!("fn {name}()")), "{file} has no test {name}");
        }
    }
}
