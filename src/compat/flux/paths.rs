//! Paths in a source, which Flux gives from its root.

pub fn trim(path: &str) -> &str {
    let path = path.trim_start_matches("./").trim_matches('/');
    if path == "." { "" } else { path }
}

/// The way from `folder` to `file`.
pub fn relative(folder: &str, file: &str) -> String {
    let folder = parts(folder);
    let file = parts(file);
    let shared = folder.iter().zip(&file).take_while(|(a, b)| a == b).count();
    let up = std::iter::repeat_n("..", folder.len() - shared);
    up.chain(file.into_iter().skip(shared)).collect::<Vec<_>>().join("/")
}

/// As in Flux, `..` stops at the root.
fn parts(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    parts
}
