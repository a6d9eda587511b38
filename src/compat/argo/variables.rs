//! Argo CD's build environment: `$ARGOCD_APP_NAME` and the like.

use crate::api::sync::SourceSpec;
use serde_json::Value;

/// The variables that only a render can fill in, with the length that each cuts the revision to.
const OF_REVISION: [(&str, usize); 3] =
    [("ARGOCD_APP_REVISION", usize::MAX), ("ARGOCD_APP_REVISION_SHORT", 7), ("ARGOCD_APP_REVISION_SHORT_8", 8)];

pub struct Environment<'a> {
    name: &'a str,
    namespace: &'a str,
    /// A Sync does not know it.
    project: Option<&'a str>,
    repository: &'a str,
    path: &'a str,
    target_revision: &'a str,
}

impl<'a> Environment<'a> {
    /// `source` is one of those in the Application's `spec`.
    pub(super) fn of_application(name: &'a str, spec: &'a Value, source: &'a Value) -> Self {
        let text = |value: &'a Value| value.as_str().unwrap_or_default();
        Self {
            name,
            namespace: text(&spec["destination"]["namespace"]),
            project: Some(super::secrets::project_of(spec)),
            repository: text(&source["repoURL"]),
            path: text(&source["path"]),
            target_revision: text(&source["targetRevision"]),
        }
    }

    pub fn of_sync(name: &'a str, namespace: &'a str, source: &'a SourceSpec) -> Self {
        Self {
            name,
            namespace,
            project: None,
            repository: source.repo.as_deref().unwrap_or_default(),
            path: source.path.as_deref().unwrap_or("."),
            target_revision: source.reference.as_deref().or(source.semver.as_deref()).unwrap_or("HEAD"),
        }
    }

    /// Substitutes as Go's `os.Expand` does, so an unknown variable is empty. The revision stays `${NAME}`.
    pub(super) fn expand(&self, text: &str) -> Result<String, &'static str> {
        let mut done = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            done += before;
            let (name, length) = name_at(after);
            rest = &after[length..];
            match name {
                _ if length == 0 => done.push('$'),
                "$" if rest.starts_with("{ARGOCD_APP_REVISION") => return Err(LITERAL),
                _ if OF_REVISION.iter().any(|(known, _)| *known == name) => done += &format!("${{{name}}}"),
                _ => done += self.value(name)?,
            }
        }
        Ok(done + rest)
    }

    fn value(&self, name: &str) -> Result<&'a str, &'static str> {
        Ok(match name {
            "$" => "$",
            "ARGOCD_APP_NAME" => self.name,
            "ARGOCD_APP_NAMESPACE" => self.namespace,
            "ARGOCD_APP_PROJECT_NAME" => self.project.ok_or("the project is not known here; write its name")?,
            "ARGOCD_APP_SOURCE_REPO_URL" if has_password(self.repository) => {
                return Err("would put the login of repoURL into the manifests; write the address");
            }
            "ARGOCD_APP_SOURCE_REPO_URL" => self.repository,
            "ARGOCD_APP_SOURCE_PATH" => self.path,
            "ARGOCD_APP_SOURCE_TARGET_REVISION" => self.target_revision,
            _ => "",
        })
    }
}

fn has_password(url: &str) -> bool {
    url.starts_with("http") && url.contains('@')
}

const LITERAL: &str = "${ARGOCD_APP_REVISION} cannot be kept as text here, since a render fills it in; remove it";

/// `text`, in which Argo CD substitutes nothing.
pub fn verbatim(text: &str) -> Result<String, &'static str> {
    if at_revision(text, "") == text { Ok(text.into()) } else { Err(LITERAL) }
}

/// The name that follows a `$`, and how many bytes it takes.
fn name_at(text: &str) -> (&str, usize) {
    let length = match text.as_bytes() {
        [b'{', ..] => return text.find('}').map_or(("", 1), |end| (&text[1..end], end + 1)),
        [b'*' | b'#' | b'$' | b'@' | b'!' | b'?' | b'-' | b'0'..=b'9', ..] => 1,
        bytes => bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count(),
    };
    (&text[..length], length)
}

/// Fills in what `Environment::expand` has left.
pub fn at_revision(text: &str, revision: &str) -> String {
    let fill = |text: String, (name, length): &(&str, usize)| {
        text.replace(&format!("${{{name}}}"), revision.get(..*length).unwrap_or(revision))
    };
    OF_REVISION.iter().fold(text.into(), fill)
}
