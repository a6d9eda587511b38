//! The third-party licences, as one text in which each wording appears once.

use std::fmt::Write;
use std::path::Path;

use super::components::Component;
use crate::process::read_text;

const PREAMBLE: &str = "\
Third-party software in espalier

Each line names a component, its licence, and the numbers of the texts below that come with it. Where a component comes
with none, the line names its authors, and the standard text of its licence applies.

The binary is statically linked with the GNU C Library (libc6) and with LibXDiff, both under the LGPL. Their sources are
those of the named package and of libgit2-sys. To link espalier with another version of either, build espalier from
its sources.
";

/// `linked` is in the binary, and begins with espalier. `bundled` is only in the image.
pub fn text(linked: &[Component], bundled: &[Component]) -> String {
    let (mut out, mut wordings) = (PREAMBLE.to_owned(), Vec::<String>::new());
    for (heading, components) in [("In the binary", &linked[1..]), ("Only in the image", bundled)] {
        _ = write!(out, "\n{heading}\n\n");
        // A Go module declares no licence. Its texts come with the program that it is part of.
        for component in components.iter().filter(|component| !component.license.is_empty()) {
            let number = |wording: String| {
                1 + wordings.iter().position(|known| *known == wording).unwrap_or_else(|| {
                    wordings.push(wording);
                    wordings.len() - 1
                })
            };
            let files = component.license_files.iter().map(|file| wording_of(file));
            let mut numbers: Vec<_> = files.map(number).collect();
            numbers.sort_unstable();
            numbers.dedup();
            let Component { name, version, license, authors, .. } = component;
            _ = match (numbers.is_empty(), authors.is_empty()) {
                (false, _) => writeln!(out, "{name} {version}: {license} {numbers:?}"),
                (true, false) => writeln!(out, "{name} {version}: {license}, by {}", authors.join(", ")),
                (true, true) => writeln!(out, "{name} {version}: {license}, by the authors of {name}"),
            };
        }
    }
    for (index, wording) in wordings.iter().enumerate() {
        _ = write!(out, "\n{:=<80}\n\n{wording}\n", format!("[{}] ", index + 1));
    }
    out
}

/// Of a C file, only the comment with its copyright.
fn wording_of(file: &Path) -> String {
    let text = read_text(file).replace('\r', "");
    if file.extension().is_none_or(|extension| extension != "c" && extension != "h") {
        return text.trim_end().into();
    }
    let notice = text.split_inclusive("*/").find(|comment| comment.contains("Copyright"));
    notice.unwrap_or_else(|| panic!("{} has no notice", file.display())).trim().into()
}
