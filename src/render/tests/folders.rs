//! Which files of a folder are read, and when they are read again.

use super::*;

#[test]
fn a_folder_is_read_recursively_without_its_clutter() {
    let files = Files::of(&[
        ("apps/B.YAML", &object("b")),
        ("apps/a.yml", &object("a")),
        ("apps/deep/c.json", r#"{"apiVersion": "v1", "kind": "A", "metadata": {"name": "c"}}"#),
        ("apps/.hidden/d.yaml", "["),
        ("apps/README.md", "["),
        ("other.yaml", "["),
    ]);
    for path in ["apps", "./apps/", "/apps"] {
        assert_eq!(files.names(path), ["b", "a", "c"]);
    }
    assert_eq!(files.names("apps/a.yml"), ["a"]);
}

#[test]
fn a_missing_path_is_an_error_of_its_own() {
    let error = render(&Files::of(&[("a.yaml", "")]), "apps", &Options::default(), &Cache::default(), Instant::now());
    let expected = [SyncError::new(Code::PathNotFound, "the source has no path apps; check path and ref")];
    assert!(matches!(error, Err(RenderError::Problems(problems)) if problems == expected));
}

#[test]
fn nothing_is_read_after_the_deadline() {
    let error = render(&Files::of(&[("a.yaml", "")]), "", &Options::default(), &Cache::default(), Instant::now());
    assert!(matches!(error, Err(RenderError::Problems(problems)) if problems[0].code == Code::Timeout));
}

#[test]
fn all_broken_files_are_reported_up_to_a_bound() {
    let broken =
        |count| Files { files: (0..count).map(|n| (format!("{n:03}.yaml"), "[".into())).collect(), ..Files::default() };
    let message = broken(3).refusal("");
    assert_eq!(message.lines().map(|line| &line[..10]).collect::<Vec<_>>(), ["000.yaml:1", "001.yaml:1", "002.yaml:1"]);
    assert_eq!(broken(500).refusal("").lines().count(), MAX_PROBLEMS + 1);
}

#[test]
fn sourceignore_applies_from_above_and_within() {
    let files = Files::of(&[
        (".sourceignore", "\u{feff}drafts/\r\n*.old.yaml\r\n"),
        ("apps/.sourceignore", "!kept.old.yaml\n/b.yaml\nbroken\n"),
        ("apps/a.old.yaml", "["),
        ("apps/b.yaml", "["),
        ("apps/broken", "-> /etc"),
        ("apps/drafts/c.yaml", "["),
        ("apps/kept.old.yaml", &object("kept")),
        ("apps/more/b.yaml", &object("b")),
    ]);
    assert_eq!(files.names("apps"), ["kept", "b"]);
    assert_says(&files.refusal("apps/drafts"), "leaves out all of apps/drafts");
}

#[test]
fn an_exception_brings_back_part_of_an_ignored_folder_as_in_flux() {
    let files =
        Files::of(&[(".sourceignore", "/*\n!/apps/prod/\n"), ("apps/prod/a.yaml", &object("a")), ("apps/b.yaml", "[")]);
    assert_eq!([files.names(""), files.names("apps/prod")], [["a"], ["a"]]);
}

#[test]
fn the_last_rule_that_fits_a_file_or_a_folder_above_it_wins_as_in_flux() {
    for (rules, expected) in [
        ("/x/*/s/\n!/x/*/s/keep.yaml", "keep a"),
        ("/x/**/s/\n!/x/**/s/keep.yaml", "keep a"),
        ("x/\n!keep.yaml", "keep"),
        ("!keep.yaml\ns/", "a"),
        ("*.yaml\n!s/", "drop keep"),
        ("*\n!*/\n/x/z.yaml", "drop keep"),
        ("[^d]*.yaml", "drop"),
        ("z.yaml/\n/x/y/**", "a"),
    ] {
        let files = Files::of(&[
            (".sourceignore", rules),
            ("x/y/s/drop.yaml", &object("drop")),
            ("x/y/s/keep.yaml", &object("keep")),
            ("x/z.yaml", &object("a")),
        ]);
        assert_eq!(files.names("").join(" "), expected, "{rules}");
    }
    for rule in ["[a", "a/**.yaml"] {
        assert_says(&Files::of(&[(".sourceignore", rule)]).refusal(""), ".sourceignore:1: the pattern is not valid");
    }
}

#[test]
fn a_pattern_that_flux_reads_otherwise_than_a_shell_is_refused_unless_read_as_flux() {
    let files = |rule| Files::of(&[(".sourceignore", rule), ("a.yaml", &object("a")), ("b.yaml", &object("b"))]);
    let as_flux = laid_out(serde_json::json!({"readAs": "flux"}));
    for (rule, expected) in [("[!a].yaml", "b"), ("{a,b}.yaml", "a b")] {
        assert_says(&files(rule).refusal(""), ".sourceignore:1: Flux reads");
        assert_eq!(names(&files(rule).render("", &as_flux, &Cache::default()).unwrap()).join(" "), expected);
    }
    assert_eq!(files("\\{a,b}.yaml\n{{name}}").names(""), ["a", "b"]);
}

#[test]
fn an_ignored_folder_may_make_its_own_exceptions_but_an_ignored_link_or_submodule_is_not_searched() {
    let files = Files::of(&[
        (".sourceignore", "own/\nvendor/\nloop\n!keep.yaml"),
        (".gitmodules", "[submodule \"vendor\"]\n\tpath = vendor\n"),
        ("loop", "-> ."),
        ("own/.sourceignore", "!a.yaml"),
        ("own/a.yaml", &object("a")),
        ("vendor/keep.yaml", "["),
    ]);
    assert_eq!(files.names(""), ["a"]);
}

#[test]
fn links_are_followed_inside_the_tree_and_count_once() {
    let files = Files::of(&[
        ("base/a.yaml", &object("a")),
        ("current", "-> prod"),
        ("prod/base", "-> ../base/"),
        ("prod/b.yaml", "-> base/../text/b"),
        ("text/b", &object("b")),
    ]);
    let rendered = files.render("current", &Options::default(), &Cache::default()).unwrap();
    let positions: Vec<_> = rendered.manifests.iter().map(|manifest| manifest.position.to_string()).collect();
    assert_eq!(positions, ["text/b:1", "base/a.yaml:1"]);
    assert_eq!(files.names(""), ["a", "b"]);
}

#[test]
fn a_bad_link_is_an_error_under_the_path_and_harmless_elsewhere() {
    let cases = [
        ("/etc", "leaves the repository"),
        ("../../etc", "leaves the repository"),
        ("../.git/config", "leads to nothing"),
        ("gone", "leads to nothing"),
        ("link", "loop"),
        ("..", "loop"),
    ];
    for (target, words) in cases {
        let link = format!("-> {target}");
        let files = Files::of(&[("bad/link", &link), ("good/a.yaml", &object("a")), (".git/config", "")]);
        assert_says(&files.refusal("bad"), "bad/link");
        assert_says(&files.refusal("bad"), words);
        assert_eq!(files.names("good"), ["a"]);
    }
}

#[test]
fn stand_ins_are_never_taken_for_manifests() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    assert_says(&Files::of(&[("a.yaml", pointer)]).refusal(""), "a.yaml is a Git LFS pointer");
    let misnamed = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: []\n";
    assert_says(&Files::of(&[("Kustomization.YAML", misnamed)]).refusal(""), "rename its file to kustomization.yaml");
}

#[test]
fn only_a_chart_needs_the_ledger_and_the_cluster() {
    assert_eq!(Files::of(&[("apps/web/Chart.yaml", "name: web")]).refusal(""), "needs charts");
}

#[test]
fn only_changed_files_are_read_again_and_only_the_last_render_is_kept() {
    let cache = Cache::default();
    let reads = |second: &str, options: &Options| {
        let files = Files::of(&[("a.yaml", &object("a")), ("b.yaml", &object(second))]);
        assert_eq!(names(&files.render("", options, &cache).unwrap()), ["a", second]);
        files.reads.into_inner().unwrap().len()
    };
    let plain = Options::default();
    let other = Options { variables: Some(BTreeMap::new()), ..Options::default() };
    assert_eq!([reads("b", &plain), reads("b", &plain), reads("c", &plain), reads("b", &plain)], [2, 0, 1, 1]);
    assert_eq!(reads("b", &other), 2);
}
