//! An Application's `ignoreDifferences`.

use super::fields::list;
use crate::api::sync::IgnoreFields;
use crate::compat::settings::Settings;
use serde_json::Value;

pub fn read(argo: &mut Settings) -> Vec<IgnoreFields> {
    let options = argo.peek("syncPolicy.syncOptions").as_array();
    let only_drift = !options.is_some_and(|it| it.contains(&"RespectIgnoreDifferences=true".into()));
    argo.items("ignoreDifferences").iter().filter_map(|item| rule(argo, item, only_drift)).collect()
}

fn rule(argo: &mut Settings, item: &str, only_drift: bool) -> Option<IgnoreFields> {
    let at = |field: &str| format!("{item}.{field}");
    let [group, kind, namespace, name] = ["group", "kind", "namespace", "name"].map(|field| argo.text(&at(field)));
    let [mut paths, managers]: [Vec<String>; 2] =
        ["jsonPointers", "managedFieldsManagers"].map(|list| argo.parse(&at(list)).unwrap_or_default());
    // To Argo CD, a `*` in a pointer is a key like any other.
    let written = paths.len();
    paths.retain(|path| path.starts_with('/') && !path.ends_with('/') && !path.split('/').any(|step| step == "*"));
    if paths.len() < written {
        argo.remark(&at("jsonPointers"), "a pointer that fits no field in Argo CD is left out");
    }
    let translate = |written: &Value| written.as_str().and_then(pointers).ok_or(NOT_A_PATH);
    paths.extend(list(argo, &at("jqPathExpressions"), translate).into_iter().flatten().flatten());

    // Argo CD takes patterns only for the group and kind.
    if kind.is_none() || [namespace, name].into_iter().flatten().any(|text| text.contains('*')) {
        argo.remark(item, "fits no object in Argo CD, and is left out");
        return None;
    }
    // No group means the core group.
    let [group, kind, namespace, name] =
        [group.or(Some("")), kind, namespace, name].map(|value| value.filter(|value| *value != "*").map(String::from));
    if [&group, &kind].into_iter().flatten().any(|value| value.contains(['*', '?', '[', '{'])) {
        argo.block(item, "has a pattern other than a lone *; name each group and kind");
    }
    let has_fields = !paths.is_empty() || !managers.is_empty();
    has_fields.then_some(IgnoreFields { group, kind, namespace, name, paths, managers, only_drift })
}

const NOT_A_PATH: &str = "of jq, only fields, quoted keys, indexes, [] and [] | select(.key == \"text\") are read; \
                          write such a path, or use managedFieldsManagers";

/// The JSON pointers for a jq expression that is a path, or several with commas between them.
fn pointers(expression: &str) -> Option<Vec<String>> {
    let mut paths = vec![String::new()];
    let mut rest = expression.trim();
    let mut has_pipe = false;
    while !rest.is_empty() {
        let path = paths.last_mut()?;
        // Without the dot, a word is a function and a bracket makes a list.
        let (sign, after) = rest.split_at_checked(1).filter(|(sign, _)| *sign == "." || !path.is_empty())?;
        let (step, after) = match sign {
            "?" => (None, after),
            "|" if let Some(condition) = after.trim_start().strip_prefix("select(") => {
                has_pipe = true;
                path.truncate(path.strip_suffix("/*")?.len());
                selector(condition)?
            }
            "|" | "," => {
                has_pipe |= sign == "|";
                paths.extend((sign == ",").then(String::new));
                rest = Some(after.trim_start()).filter(|next| next.starts_with('.'))?;
                continue;
            }
            "[" => in_brackets(after)?,
            "." if let Some(inside) = after.strip_prefix('[') => in_brackets(inside)?,
            "." if after.starts_with('"') => quoted(after)?,
            "." => {
                let length = after.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
                let (name, after) = after.split_at(length);
                (Some(name.starts_with(|c: char| !c.is_ascii_digit()).then(|| name.to_owned())?), after)
            }
            _ => return None,
        };
        path.extend(step.iter().flat_map(|step| ["/", step]));
        rest = after.trim_start();
    }
    // A pipe would apply to all that is before it, and not to the last path alone.
    Some(paths).filter(|paths| paths.iter().all(|path| !path.is_empty()) && (paths.len() == 1 || !has_pipe))
}

/// A step of a pointer, and the text after it.
type Step<'a> = (Option<String>, &'a str);

fn in_brackets(text: &str) -> Option<Step<'_>> {
    let text = text.trim_start();
    let (digits, after) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let (step, after) = match digits {
        "" if text.starts_with('"') => quoted(text)?,
        "" => (Some("*".into()), after),
        _ => (Some(digits.into()), after),
    };
    Some((step, after.trim_start().strip_prefix(']')?))
}

/// The step for `.key == "text")`.
fn selector(text: &str) -> Option<Step<'_>> {
    let (field, after) = text.split_once("==")?;
    let field = field.trim().strip_prefix('.')?;
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
    };
    let (literal, after) = quoted(after.trim_start()).filter(|_| field.split('.').all(is_name))?;
    Some((Some(format!("[{field}={}]", literal?)), after.trim_start().strip_prefix(')')?))
}

fn quoted(text: &str) -> Option<Step<'_>> {
    let (key, after) = text.strip_prefix('"')?.split_once('"')?;
    let is_plain = !key.contains('\\') && !matches!(key, "" | "*");
    is_plain.then(|| (Some(key.replace('~', "~0").replace('/', "~1")), after))
}
