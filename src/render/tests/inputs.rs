//! A render is skipped only if it would give the same.

use super::*;
use crate::model::render_record::RenderInputs;

const FOLDERS: [&str; 5] = ["", "apps", "apps/shop", "apps/shop/db", "lib"];
const NAMES: [&str; 7] =
    ["a.yaml", "b.yml", "README.md", ".sourceignore", "link", ".gitmodules", ".argocd-source.yaml"];

/// A working folder, which knows no content without reading it.
struct Folder<'a>(&'a Files);

impl Tree for Folder<'_> {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        self.0.node(path)
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        self.0.list(folder)
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
        self.0.read(path, limit)
    }

    fn content_id(&self, _: &str) -> Option<Digest> {
        None
    }
}

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

fn recording(options: Options) -> Options {
    Options { records_inputs: true, ..options }
}

/// All that a pass takes from a render, and the inputs.
fn outcome(tree: &dyn Tree, options: &Options, cache: &Cache) -> Option<(String, RenderInputs)> {
    let rendered = render(tree, "apps/shop", options, cache, soon()).ok()?;
    let manifests: Vec<_> = rendered.manifests.iter().map(|it| (&it.position, it.json())).collect();
    Some((format!("{manifests:?} {:?} {:?}", rendered.warnings, rendered.skipped), rendered.inputs?))
}

fn change(files: &mut Files, dice: &mut fastrand::Rng) {
    let name = dice.choice(NAMES).unwrap();
    let path = paths::join(dice.choice(FOLDERS).unwrap(), name);
    let contents: &[&str] = match name {
        ".sourceignore" => &["a.yaml", "db/", "*.yml", "!b.yml", "link"],
        "link" => &["-> ../../lib", "-> db", "-> ../lib", "-> a.yaml"],
        ".gitmodules" => &["path = apps/shop/db", "path = lib"],
        ".argocd-source.yaml" => &["directory: {recurse: true}", "directory: {exclude: a.yaml}"],
        _ => &[&object("one"), &object("two"), &object("x${WHO}"), "no: manifest", "# nothing"],
    };
    match dice.u8(..3) {
        0 => files.files.remove(&path),
        _ => files.files.insert(path, (*dice.choice(contents).unwrap()).into()),
    };
}

fn options(dice: &mut fastrand::Rng) -> Options {
    let sources = ["{}", r#"{"readAs": "flux"}"#, r#"{"readAs": "argocd"}"#, r#"{"ignore": "b.yml"}"#];
    let who = dice.choice([None, Some("me"), Some("you")]).unwrap();
    let variables = who.map(|who| [("WHO".into(), Variable { value: who.into(), secret: false })].into());
    recording(Options { variables, ..laid_out(serde_json::from_str(dice.choice(sources).unwrap()).unwrap()) })
}

#[test]
fn whatever_changes_the_same_inputs_mean_the_same_render() {
    let mut skipped = 0;
    let mut differed = 0;
    for seed in 0..120 {
        let dice = &mut fastrand::Rng::with_seed(seed);
        let mut files = Files::of(&[("apps/shop/base.yaml", &object("base")), ("lib/lib.yaml", &object("lib"))]);
        let mut now = options(dice);
        let cache = Cache::default();
        let mut last = None::<(String, RenderInputs)>;
        for step in 0..30 {
            if dice.u8(..8) == 0 {
                now = options(dice);
            } else {
                change(&mut files, dice);
            }
            let tree: &dyn Tree = if seed % 2 == 0 { &files } else { &Folder(&files) };
            let real = outcome(tree, &now, &Cache::default());
            if let Some((before, inputs)) = &last {
                let is_same = real.as_ref().is_some_and(|(after, _)| after == before);
                let is_skipped = has_inputs(tree, "apps/shop", &now, inputs, soon());
                assert!(is_same || !is_skipped, "seed {seed}, step {step}: {:#?}", files.files);
                skipped += usize::from(is_skipped);
                differed += usize::from(!is_same);
            }
            // A daemon's cache must not hide a read from the record.
            assert_eq!(outcome(tree, &now, &cache), real, "seed {seed}, step {step}");
            last = real.or(last);
        }
    }
    assert!(skipped > 1000 && differed > 500, "{skipped} skipped, {differed} differed");
}

#[test]
fn a_file_that_is_not_read_is_no_input() {
    let files =
        |readme| Files::of(&[("apps/shop/a.yaml", &object("a")), ("apps/shop/README.md", readme), ("b.yaml", readme)]);
    let options = recording(Options::default());
    let (_, inputs) = outcome(&files("old"), &options, &Cache::default()).unwrap();
    let now = files("new");
    assert!(has_inputs(&now, "apps/shop", &options, &inputs, soon()) && now.reads.lock().unwrap().is_empty());
}

#[test]
fn a_folder_that_is_edited_during_the_render_gives_no_inputs() {
    struct Edited(Files);

    impl Tree for Edited {
        fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
            self.0.node(path)
        }

        fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
            self.0.list(folder)
        }

        fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
            self.0.read(path, limit)?;
            Ok(object(&format!("v{}", self.0.reads.lock().unwrap().len())).into())
        }

        fn content_id(&self, _: &str) -> Option<Digest> {
            None
        }
    }

    let tree = Edited(Files::of(&[("a.yaml", "")]));
    let rendered = render(&tree, "", &recording(Options::default()), &Cache::default(), soon()).ok().unwrap();
    assert_eq!((names(&rendered), rendered.inputs), (vec!["v1".to_owned()], None));
}
