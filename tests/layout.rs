//! The shape of `src/`: imports point down the table of folders, and no files import each other in a circle.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens as _;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use syn::{Item, UseTree, Visibility};

/// From the top down. A folder may import its own files, and those of any folder after it. The last two share types.
const ROWS: &[&[&str]] = &[
    &["cli", "web"],
    &["controllers"],
    &["daemon", "notify"],
    &["ops"],
    &["resolve"],
    &["engine"],
    UNAWARE,
    &["network"],
    &["compat", "plan", "health"],
    &["api", "model"],
];
/// These do not import each other at all.
const UNAWARE: &[&str] = &["source", "render", "cluster"];
const PURE: &[&str] = &["daemon/machine", "compat", "plan", "health", "api", "model"];

/// A path such as `engine::pass`, in parts.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each `use` brings into scope, by the name that it gives.
    imports: BTreeMap<String, Name>,
    /// Every path that the code mentions. A `pub use` only passes a name on, and so is not among them.
    mentions: BTreeSet<Name>,
    is_async: bool,
}

struct Crate(BTreeMap<Name, Module>);

impl Module {
    fn parse(text: &str) -> Self {
        let mut module = Self::default();
        for item in syn::parse_file(text).unwrap().items {
            let tokens = item.to_token_stream();
            match item {
                _ if tokens.to_string().contains("# [cfg (test)]") && matches!(item, Item::Mod(_) | Item::Use(_)) => {}
                Item::Use(item) => module.import(&item.tree, Vec::new(), matches!(item.vis, Visibility::Inherited)),
                _ => module.scan(tokens),
            }
        }
        module
    }

    fn import(&mut self, tree: &UseTree, mut path: Name, is_private: bool) {
        let (name, given) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.import(&tree.tree, path, is_private);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(it, path.clone(), is_private));
            }
            UseTree::Glob(_) => return,
            UseTree::Name(tree) => (&tree.ident, None),
            UseTree::Rename(tree) => (&tree.ident, Some(tree.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        self.mentions.extend(is_private.then(|| path.clone()));
        self.imports.insert(given.unwrap_or_else(|| path.last().unwrap().clone()), path);
    }

    /// Reads tokens and not syntax, so that the paths within macros count too.
    fn scan(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut before = String::new();
        for token in tokens {
            match &token {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(ident) if ident == "async" => self.is_async = true,
                TokenTree::Ident(ident) if !before.ends_with('.') => {
                    if before != "::" {
                        self.mentions.insert(std::mem::take(&mut path));
                    }
                    path.push(ident.to_string());
                }
                _ => {}
            }
            match token {
                TokenTree::Punct(punct) => before.push(punct.as_char()),
                _ => before.clear(),
            }
        }
        self.mentions.insert(path);
    }
}

/// Every file of `src/` with its text, tests included.
fn sources() -> impl Iterator<Item = (Name, String)> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = ignore::Walk::new(&src).map(|entry| entry.unwrap().into_path());
    files.filter(|file| file.extension().is_some_and(|it| it == "rs")).map(move |file| {
        let stem = file.strip_prefix(&src).unwrap().with_extension("");
        let parts = stem.iter().map(|part| part.to_str().unwrap().to_owned());
        (parts.filter(|part| part != "mod" && part != "main").collect(), std::fs::read_to_string(&file).unwrap())
    })
}

impl Crate {
    fn read() -> Self {
        let files = sources().filter(|(name, _)| !name.contains(&"tests".into()));
        Self(files.map(|(name, text)| (name, Module::parse(&text))).collect())
    }

    /// The file that defines what `path` names in the file `from`, and whether `path` names that file itself.
    fn resolve(&self, from: &Name, path: &[String]) -> (Name, bool) {
        let Some((first, rest)) = path.split_first() else { return (from.clone(), true) };
        let child = [from, &path[..1]].concat();
        match (first.as_str(), self.0[from].imports.get(first)) {
            ("crate", _) => self.resolve(&Vec::new(), rest),
            ("super", _) => self.resolve(&from[..from.len() - 1].to_vec(), rest),
            ("self", _) => self.resolve(from, rest),
            (_, import) if self.0.contains_key(&child) && (import.is_none() || !rest.is_empty()) => {
                self.resolve(&child, rest)
            }
            (_, Some(import)) if import[0] != *first || self.0.contains_key(&child) => {
                self.resolve(from, &[import, rest].concat())
            }
            _ => (from.clone(), false),
        }
    }

    fn imports(&self) -> BTreeMap<Name, BTreeSet<Name>> {
        let imported_by = |(name, module): (&Name, &Module)| {
            let targets = module.mentions.iter().map(|path| self.resolve(name, path));
            let files = targets.filter(|(file, is_module)| !is_module && file != name).map(|(file, _)| file);
            (name.clone(), files.collect())
        };
        self.0.iter().map(imported_by).collect()
    }
}

/// Each `let (a, b) = (x, y);` among `tokens`.
fn bundled_lets(tokens: TokenStream) -> Vec<String> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is_tuple = |token: &TokenTree| {
        matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Parenthesis
            && it.stream().into_iter().any(|part| part.to_string() == ","))
    };
    let is_bundled = |five: &&[TokenTree]| match five {
        [TokenTree::Ident(start), names, TokenTree::Punct(_), values, TokenTree::Punct(end)] => {
            start == "let" && end.as_char() == ';' && is_tuple(names) && is_tuple(values)
        }
        _ => false,
    };
    let here = tokens.windows(5).filter(is_bundled).map(|five| five[1].to_string());
    let groups = tokens.iter().filter_map(|it| if let TokenTree::Group(it) = it { Some(it.stream()) } else { None });
    here.chain(groups.flat_map(bundled_lets)).collect()
}

#[test]
fn unrelated_values_each_have_a_let_of_their_own() {
    let found = |text: &str| bundled_lets(text.parse().unwrap());
    assert_eq!(found("fn f() { let (a, b) = (1, 2); let (c, d) = pair(a, b); }"), ["(a , b)"]);
    for (name, text) in sources() {
        assert_eq!(found(&text), [""; 0], "in {}", name.join("/"));
    }
}

#[test]
fn a_message_names_a_sync_in_the_one_way_that_the_console_finds() {
    let by_hand = regex::Regex::new(r#""[^"]*\bSync \{\w*\}"#).unwrap();
    let is_spelt_out = |line: &&str| by_hand.is_match(line) && !line.contains("Config Sync");
    assert!(is_spelt_out(&r#"format!("it waits for Sync {other}")"#));
    // What these write is not shown in the console, or names no other Sync.
    let is_exempt = |name: &Name| name.iter().any(|part| ["cli", "notify", "render", "tests"].contains(&&**part));
    for (name, text) in sources().filter(|(name, _)| !is_exempt(name)) {
        assert_eq!(text.lines().find(is_spelt_out), None, "in {}, write {{owner:#}}", name.join("/"));
    }
}

/// The shortest circle through each file that is in one.
fn circles(imports: &BTreeMap<Name, BTreeSet<Name>>) -> BTreeSet<String> {
    let through = |start: &Name| {
        let mut paths = std::collections::VecDeque::from([vec![start]]);
        let mut seen = BTreeSet::new();
        while let Some(mut path) = paths.pop_front() {
            for next in &imports[*path.last()?] {
                if next == start {
                    let first = path.iter().enumerate().min_by_key(|(_, name)| **name)?.0;
                    path.rotate_left(first);
                    return Some(path.iter().map(|name| name.join("/")).collect::<Vec<_>>().join(" -> "));
                }
                if seen.insert(next) {
                    paths.push_back([&path[..], &[next]].concat());
                }
            }
        }
        None
    };
    imports.keys().filter_map(through).collect()
}

fn may_import(from: &str, to: &str) -> bool {
    let rank = |folder| ROWS.concat().iter().position(|it| *it == folder).expect("every folder is in the table");
    let are_values = [from, to].iter().all(|folder| ["api", "model"].contains(folder));
    from == to || are_values || rank(from) < rank(to) && !(UNAWARE.contains(&from) && UNAWARE.contains(&to))
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(circles(&Crate::read().imports()), BTreeSet::new());
}

#[test]
fn imports_point_down_the_table_of_folders() {
    let mut upward = Vec::new();
    for (from, imported) in Crate::read().imports().iter().filter(|(from, _)| !from.is_empty()) {
        let wrong = imported.iter().filter(|to| to.is_empty() || !may_import(&from[0], &to[0]));
        upward.extend(wrong.map(|to| format!("{} imports {}", from.join("/"), to.join("/"))));
    }
    assert_eq!(upward, Vec::<String>::new());
}

#[test]
fn the_pure_folders_have_no_async_code_clock_or_file() {
    let is_io = |path: &Name| {
        path.iter().any(|part| part == "tokio")
            || path.windows(2).any(|pair| {
                matches!(
                    (&*pair[0], &*pair[1]),
                    ("Utc" | "Instant" | "SystemTime", "now") | ("std", "fs" | "process" | "env")
                )
            })
    };
    let mut modules = Crate::read().0;
    modules.retain(|name, _| PURE.iter().any(|folder| (name.join("/") + "/").starts_with(&format!("{folder}/"))));
    modules.retain(|_, module| module.is_async || module.mentions.iter().any(is_io));
    assert_eq!(modules.keys().collect::<Vec<_>>(), Vec::<&Name>::new());
}

#[test]
fn a_circle_is_found_through_a_re_export_and_within_a_macro() {
    let files =
        [("", "mod a;"), ("a", "pub use b::B;"), ("a/b", "fn f() { m!(super::c::g()) }"), ("a/c", "use super::B;")];
    let name = |path: &str| path.split_terminator('/').map(String::from).collect();
    let example = Crate(files.map(|(path, text)| (name(path), Module::parse(text))).into());
    assert_eq!(circles(&example.imports()), ["a/b -> a/c".to_owned()].into());
}
