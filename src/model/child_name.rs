//! The name of a child that is translated from a document of Flux or Argo CD: `KIND.NAMESPACE.NAME`. It is stored.

use super::ObjectId;

/// Each kind as a child's name starts with it, and as people abbreviate it.
pub const KINDS: [(&str, &str); 4] =
    [("kustomization", "ks"), ("helmrelease", "hr"), ("application", "app"), ("applicationset", "appset")];
const REFUSED: &str = "refused";

pub fn of(document: &ObjectId) -> String {
    format!("{}.{}.{}", document.kind.to_lowercase(), document.namespace, document.name)
}

/// For a document that may not be declared where it is, since the name that it asks for may be another's.
pub fn of_refused(document: &ObjectId) -> String {
    format!("{REFUSED}.{}", of(document))
}

/// Splits off the kind, if `name` starts with one.
pub fn split_kind(name: &str) -> Option<(&str, &str)> {
    name.split_once('.').filter(|(kind, _)| KINDS.iter().any(|(known, _)| known == kind))
}

/// The namespace and name of the document, if `name` is that of a child of this kind.
pub fn document<'a>(name: &'a str, kind: &str) -> Option<(&'a str, &'a str)> {
    split_kind(name).filter(|(own, _)| *own == kind)?.1.split_once('.')
}

/// For a name like a child's, its document's namespace. For one like a refused document's it gives the kind.
pub fn namespace_in(name: &str) -> Option<&str> {
    let rest = split_kind(name).or_else(|| name.split_once('.').filter(|(first, _)| *first == REFUSED))?.1;
    Some(rest.split_once('.')?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_taken_apart_as_it_was_put_together() {
        let document = ObjectId::new("argoproj.io", "ApplicationSet", "argocd", "a.b");
        assert_eq!(split_kind(&of(&document)), Some(("applicationset", "argocd.a.b")));
        assert_eq!(super::document(&of(&document), "applicationset"), Some(("argocd", "a.b")));
        assert_eq!(super::document(&of(&document), "application"), None);
        assert_eq!(namespace_in(&of(&document)), Some("argocd"));
        assert_eq!(namespace_in(&of_refused(&document)), Some("applicationset"));
        assert_eq!([namespace_in("shop.eu.web"), namespace_in("application.web")], [None, None]);
    }
}
