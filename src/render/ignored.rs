//! The `.sourceignore` rules in force at a folder.
//!
//! Rules are matched as in Flux, not as in Git: each file is decided by the last rule that matches it or a folder
//! above it. So an exception can re-include a file of an ignored folder.

use super::glob::Glob;
use super::{Layout, RenderContext, failure, paths};
use crate::model::SyncError;
use std::sync::Arc;

pub const FILE: &str = ".sourceignore";

/// Flux's default ignore rules for a repository that has none, limited to those that could match a manifest.
const FLUX_DEFAULTS: &str = ".github/\n.circleci/\n.travis.yml\n.gitlab-ci.yml\nappveyor.yml\n.drone.yml\n\
    cloudbuild.yaml\ncodeship-services.yml\ncodeship-steps.yml\n.goreleaser.yml\n.sops.yaml\n.flux.yaml";

#[derive(Clone, Default)]
pub struct Ignored {
    /// The rules of each ignore file, outermost first.
    files: Vec<Arc<Level>>,
    /// The rules of `source.ignore`, which win over those of any file.
    of_sync: Option<Arc<Level>>,
}

/// The rules of one file.
struct Level {
    folder: String,
    rules: Vec<Rule>,
}

struct Rule {
    steps: Vec<Step>,
    is_exception: bool,
    folders_only: bool,
}

/// One component of a path pattern.
struct Step {
    glob: Glob,
    /// Whether any number of folders may precede this component, as after `**`.
    floats: bool,
}

impl Ignored {
    /// The rules of the Sync, and of the folders above `path`.
    pub fn above(ctx: &RenderContext, path: &str) -> Result<Self, SyncError> {
        let mut rules = Self::default();
        if let Some(text) = &ctx.options.source.spec.ignore {
            rules.add("", "source.ignore", text.as_bytes(), ctx.options.layout)?;
            rules.of_sync = rules.files.pop().filter(|level| !level.rules.is_empty());
        }
        if !path.is_empty() {
            for folder in std::iter::once("").chain(path.match_indices('/').map(|(at, _)| &path[..at])) {
                rules.read(ctx, folder, folder)?;
            }
        }
        Ok(rules)
    }

    pub fn flux_defaults() -> Self {
        let rules = FLUX_DEFAULTS.lines().filter_map(Rule::parse).collect();
        Self { files: vec![Arc::new(Level { folder: String::new(), rules })], of_sync: None }
    }

    /// Adds the rules of the folder `real`, which was reached as `folder`.
    pub fn read(&mut self, ctx: &RenderContext, folder: &str, real: &str) -> Result<(), SyncError> {
        if ctx.options.layout.is_argo() {
            return Ok(());
        }
        match paths::resolve(ctx.tree, &paths::join(real, FILE))? {
            Some(file) if !file.is_folder => {
                self.add(folder, &file.path, &paths::read(ctx.tree, &file.path)?, ctx.options.layout)
            }
            _ => Ok(()),
        }
    }

    pub fn add(&mut self, folder: &str, file: &str, content: &[u8], layout: Layout) -> Result<(), SyncError> {
        let text =
            str::from_utf8(content).map_err(|_| failure(format!("{file} is not UTF-8 text; save it as UTF-8")))?;
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
        let rules =
            lines.filter(|(_, line)| !line.starts_with('#') && !line.trim().is_empty()).map(|(number, line)| {
                if !layout.is_flux() && is_ambiguous(line) {
                    return Err(failure(format!(
                        "{file}:{number}: Flux reads [!a] and {{a,b}} otherwise than a shell; write [^a], or a line \
                         for each alternative, or set source.readAs to flux"
                    )));
                }
                Rule::parse(line).ok_or_else(|| {
                    failure(format!(
                        "{file}:{number}: the pattern is not valid; close each [, and write ** only between slashes"
                    ))
                })
            });
        self.files.push(Arc::new(Level { folder: folder.into(), rules: rules.collect::<Result<_, _>>()? }));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.files.iter().all(|level| level.rules.is_empty()) && !self.has_rules_of_sync()
    }

    pub fn has_rules_of_sync(&self) -> bool {
        self.of_sync.is_some()
    }

    pub fn covers(&self, path: &str, is_folder: bool) -> bool {
        self.rules_for(path)
            .find(|(rule, inner)| rule.fits(inner, is_folder))
            .is_some_and(|(rule, _)| !rule.is_exception)
    }

    /// Whether an exception could match something inside the ignored `folder`.
    pub fn may_bring_back(&self, folder: &str) -> bool {
        self.exceptions_for(folder).any(|(rule, inner)| rule.leads_into(inner, true))
    }

    /// Like `may_bring_back`, but counts only exceptions that spell out the path to `folder`.
    pub fn names_something_in(&self, folder: &str) -> bool {
        self.exceptions_for(folder).any(|(rule, inner)| rule.leads_into(inner, false))
    }

    /// The exceptions that come after the rule which ignores `folder`.
    fn exceptions_for<'a>(&'a self, folder: &'a str) -> impl Iterator<Item = (&'a Rule, &'a str)> {
        let later = self.rules_for(folder).take_while(|(rule, inner)| !rule.fits(inner, true));
        later.filter(|(rule, _)| rule.is_exception)
    }

    /// The rules that apply to `path`, last first, each with `path` relative to the rule's folder.
    fn rules_for<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a Rule, &'a str)> {
        let levels = self.files.iter().chain(&self.of_sync).rev();
        let levels = levels.filter_map(|level| Some((level, paths::within(&level.folder, path)?)));
        levels.flat_map(|(level, inner)| level.rules.iter().rev().map(move |rule| (rule, inner)))
    }
}

/// Whether `line` uses a shell's `[!a]` or `{a,b}`, which Flux reads as ordinary characters.
fn is_ambiguous(line: &str) -> bool {
    let line = line.replace("\\[", "").replace("\\{", "");
    let braced = line.split_once('{').and_then(|(_, rest)| rest.rsplit_once('}'));
    line.contains("[!") || braced.is_some_and(|(inside, _)| inside.contains(','))
}

impl Rule {
    /// Returns `None` if the pattern is malformed.
    fn parse(line: &str) -> Option<Self> {
        let (is_exception, line) = line.strip_prefix('!').map_or((false, line), |rest| (true, rest));
        let line = if line.ends_with("\\ ") { line } else { line.trim_end_matches(' ') };
        let (folders_only, line) = line.strip_suffix('/').map_or((false, line), |rest| (true, rest));
        let mut steps = Vec::new();
        if line.contains('/') {
            let mut floats = false;
            for part in line.split('/') {
                match part {
                    "" | "**" => {}
                    _ if part.contains("**") => return None,
                    _ => steps.push(Step { glob: Glob::new(part)?, floats }),
                }
                floats = part == "**";
            }
        } else {
            steps.push(Step { glob: Glob::new(line)?, floats: true });
        }
        Some(Self { steps, is_exception, folders_only })
    }

    fn fits(&self, path: &str, is_folder: bool) -> bool {
        let mut names = path.split('/');
        // After `**`, Flux takes the first name that matches and never backtracks.
        let follows = self.steps.iter().all(|step| match step.floats {
            true => names.any(|name| step.glob.matches(name)),
            false => names.next().is_some_and(|name| step.glob.matches(name)),
        });
        follows && !self.steps.is_empty() && (is_folder || !self.folders_only || names.next().is_some())
    }

    fn leads_into(&self, folder: &str, may_float: bool) -> bool {
        let mut names = folder.split('/');
        for step in &self.steps {
            match names.next() {
                None => return true,
                Some(_) if step.floats => return may_float,
                Some(name) if !step.glob.matches(name) => return false,
                Some(_) => {}
            }
        }
        false
    }
}
