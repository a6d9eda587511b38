//! The flags that stand for the fields of a Sync, and those that steer one pass.

use crate::api::sync::{Decryption, KeysRef, Mode, NameRef, SourceSpec, SyncSpec, Verify};
use crate::engine::{AllowPrune, ChangeDetection, Options};
use crate::model::units::{DurationSpec, MaxPrune};
use crate::resolve::config;
use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use std::path::PathBuf;

/// The flags that conflict with `--config`.
const SOURCE: [&str; 12] = [
    "repo",
    "dir",
    "reference",
    "semver",
    "path",
    "credentials_dir",
    "credentials_secret",
    "signers_dir",
    "signers_secret",
    "decryption_dir",
    "decryption_secret",
    "allow_remote_bases",
];

// The flags that select Syncs and control how their manifests are read.
#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "The Sync")]
pub struct SourceFlags {
    /// A file of Sync documents, or a folder of such files
    #[arg(long, env = "ESPALIER_CONFIG", value_name = "PATH", conflicts_with_all = SOURCE)]
    pub config: Option<PathBuf>,
    /// The name of the Sync; with --config, the only one to take from it
    #[arg(long, env = "ESPALIER_NAME", value_parser = config::validate_name)]
    pub name: Option<String>,
    /// The URL or path of a Git repository, or the oci:// address of an artifact
    #[arg(long, env = "ESPALIER_REPO", value_name = "URL")]
    pub repo: Option<String>,
    /// A local folder, read as it is, in place of --repo
    #[arg(long, env = "ESPALIER_DIR", conflicts_with_all = ["repo", "reference", "semver"])]
    pub dir: Option<PathBuf>,
    /// A branch, tag or commit; or an artifact's tag or digest [default: the remote's HEAD, or latest]
    #[arg(long = "ref", env = "ESPALIER_REF", value_name = "REF")]
    reference: Option<String>,
    /// Follow the highest tag in a range, such as ">=1.2, <2"
    #[arg(long, env = "ESPALIER_SEMVER", value_name = "RANGE", conflicts_with = "reference")]
    semver: Option<String>,
    /// The folder to sync, inside the source [default: its root]
    #[arg(long, env = "ESPALIER_PATH")]
    path: Option<String>,
    /// A folder with the repository's credentials, a file for each key
    #[arg(long, env = "ESPALIER_CREDENTIALS_DIR", value_name = "DIR")]
    credentials_dir: Option<PathBuf>,
    /// A Secret with the repository's credentials
    #[arg(long, env = "ESPALIER_CREDENTIALS_SECRET", value_name = "NAME", conflicts_with = "credentials_dir")]
    credentials_secret: Option<String>,
    /// Apply only revisions signed by a key in this folder's allowed_signers, *.asc or, for an artifact, *.pub
    #[arg(long, env = "ESPALIER_SIGNERS_DIR", value_name = "DIR")]
    signers_dir: Option<PathBuf>,
    /// As --signers-dir, with the keys in a Secret
    #[arg(long, env = "ESPALIER_SIGNERS_SECRET", value_name = "NAME", conflicts_with = "signers_dir")]
    signers_secret: Option<String>,
    /// Decrypt SOPS files with this folder's *.agekey, *.asc, and logins for Vault and KMS
    #[arg(long, env = "ESPALIER_DECRYPTION_DIR", value_name = "DIR")]
    decryption_dir: Option<PathBuf>,
    /// As --decryption-dir, with the keys in a Secret
    #[arg(long, env = "ESPALIER_DECRYPTION_SECRET", value_name = "NAME", conflicts_with = "decryption_dir")]
    decryption_secret: Option<String>,
    /// Let kustomize bases and chart dependencies be downloaded [default: unless signatures are verified]
    #[arg(long)]
    allow_remote_bases: Option<bool>,
    /// Run the source's Syncs, Flux and Argo CD documents as children, and do not apply them
    #[arg(long, env = "ESPALIER_EXPAND")]
    expand: Option<bool>,
    /// Substitute nothing for a variable that is not set, as Flux did before 2.9, and do not fail
    #[arg(long, env = "ESPALIER_ALLOW_UNSET_VARIABLES")]
    allow_unset_variables: Option<bool>,
    /// The namespace of objects that name none [default: the Sync's]
    #[arg(long, env = "ESPALIER_DEFAULT_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(value_parser = config::validate_namespace)]
    default_namespace: Option<String>,
    /// The longest a pass may take, fetching and waiting included [default: 5m]
    #[arg(long, env = "ESPALIER_TIMEOUT", value_name = "DURATION")]
    pub timeout: Option<DurationSpec>,
}

impl SourceFlags {
    pub fn of_config(path: &std::path::Path) -> Self {
        Self { config: Some(path.into()), ..Self::default() }
    }

    pub fn names_a_source(&self) -> bool {
        self.config.is_some() || self.repo.is_some() || self.dir.is_some()
    }

    /// The spec that the flags describe, for use without a config file.
    pub fn spec(&self) -> SyncSpec {
        let flags = self.clone();
        let keys = |dir: Option<PathBuf>, secret: Option<String>| {
            let keys = KeysRef { dir, secret_ref: secret.map(NameRef::new) };
            (keys != KeysRef::default()).then_some(keys)
        };
        let source = SourceSpec {
            repo: flags.repo,
            dir: flags.dir,
            reference: flags.reference,
            semver: flags.semver,
            path: flags.path,
            credentials: keys(flags.credentials_dir, flags.credentials_secret),
            verify: keys(flags.signers_dir, flags.signers_secret).map(|allowed_signers| Verify { allowed_signers }),
            allow_remote_bases: flags.allow_remote_bases,
            ..SourceSpec::default()
        };
        let decryption =
            keys(flags.decryption_dir, flags.decryption_secret).map(|keys| Decryption { credentials: Some(keys) });
        SyncSpec { source, decryption, ..SyncSpec::default() }
    }

    /// Sets those parts of the source that are given, for a Sync that has one already.
    pub fn amend(&self, spec: &mut SyncSpec) {
        let SyncSpec { source: given, decryption, .. } = self.spec();
        let source = &mut spec.source;
        if given.reference.is_some() || given.semver.is_some() {
            (source.reference, source.semver) = (given.reference, given.semver);
        }
        set(&mut source.path, given.path);
        set(&mut source.credentials, given.credentials);
        set(&mut source.verify, given.verify);
        set(&mut source.allow_remote_bases, given.allow_remote_bases);
        set(&mut spec.decryption, decryption);
    }

    pub fn apply_to(&self, spec: &mut SyncSpec) {
        set(&mut spec.default_namespace, self.default_namespace.clone());
        set(&mut spec.timeout, self.timeout);
        set(&mut spec.expand, self.expand);
        set(&mut spec.allow_unset_variables, self.allow_unset_variables);
    }
}

// The flags that control what a pass writes and deletes.
#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Policy (for every Sync that is chosen)")]
pub struct PolicyFlags {
    /// Leave the objects running when the Sync is deleted; once recorded, only =false undoes it
    #[arg(long, env = "ESPALIER_KEEP_OBJECTS")]
    keep_objects: Option<bool>,
    /// Delete objects that leave the source [default: the opposite of --keep-objects]
    #[arg(long, env = "ESPALIER_PRUNE")]
    prune: Option<bool>,
    /// Hold the deletions when more than this count or percentage would go [default: 50%]
    #[arg(long, value_name = "LIMIT")]
    max_prune: Option<MaxPrune>,
    /// Delete a StatefulSet's claims along with it, and do not hold the deletion of claims
    #[arg(long)]
    delete_persistent_volume_claims: Option<bool>,
    /// Create the default namespace if it is absent; it is never deleted
    #[arg(long, env = "ESPALIER_CREATE_NAMESPACE")]
    create_namespace: Option<bool>,
    /// Take objects over from another deployer or Sync
    #[arg(long)]
    adopt: Option<bool>,
    /// Apply the other objects when some are rejected
    #[arg(long, env = "ESPALIER_CONTINUE_ON_ERROR")]
    continue_on_error: Option<bool>,
    /// Labels to add to every object and pod template
    #[arg(long, env = "ESPALIER_INJECT_LABELS", value_name = "KEY=VALUE,...")]
    #[arg(value_delimiter = ',', value_parser = label)]
    inject_labels: Vec<(String, String)>,
    /// Remove labels that are not in the source
    #[arg(long, env = "ESPALIER_FORCE_OVERWRITE_LABELS")]
    force_overwrite_labels: Option<bool>,
    /// Remove annotations that are not in the source
    #[arg(long, env = "ESPALIER_FORCE_OVERWRITE_ANNOTATIONS")]
    force_overwrite_annotations: Option<bool>,
    /// Act as this ServiceAccount of the Sync's namespace
    #[arg(long, env = "ESPALIER_SERVICE_ACCOUNT_NAME", value_name = "NAME", value_parser = config::validate_name)]
    service_account_name: Option<String>,
    /// Serve only the Syncs of this class; a Sync that is given by flags gets this class
    #[arg(long, env = "ESPALIER_CLASS")]
    pub class: Option<String>,
}

impl PolicyFlags {
    /// Whether any flag but `--class` is set.
    pub fn overrides(&self) -> bool {
        *self != Self { class: self.class.clone(), ..Self::default() }
    }

    pub fn apply_to(&self, spec: &mut SyncSpec) {
        set(&mut spec.keep_objects, self.keep_objects);
        set(&mut spec.prune, self.prune);
        set(&mut spec.max_prune, self.max_prune);
        set(&mut spec.delete_persistent_volume_claims, self.delete_persistent_volume_claims);
        set(&mut spec.create_namespace, self.create_namespace);
        set(&mut spec.adopt, self.adopt);
        set(&mut spec.continue_on_error, self.continue_on_error);
        set(&mut spec.force_overwrite_labels, self.force_overwrite_labels);
        set(&mut spec.force_overwrite_annotations, self.force_overwrite_annotations);
        set(&mut spec.service_account_name, self.service_account_name.clone());
        spec.inject_labels.extend(self.inject_labels.iter().cloned());
    }
}

// The flags that control when passes run, and how they end.
#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Policy (for every Sync that is chosen)")]
pub struct RolloutFlags {
    /// Fail the pass unless the objects become healthy
    #[arg(long, env = "ESPALIER_WAIT")]
    wait: Option<bool>,
    /// Return to the last healthy release, until the manifests change, when a rollout fails; implies --wait, unless the Sync has healthChecks
    #[arg(long, env = "ESPALIER_ROLLBACK_ON_FAILURE")]
    rollback_on_failure: Option<bool>,
    /// Apply, or only report differences [default: enforce]
    #[arg(long, env = "ESPALIER_MODE")]
    #[arg(value_parser = PossibleValuesParser::new(["enforce", "observe"]).map(|mode| mode_named(&mode)))]
    mode: Option<Mode>,
    /// Write nothing
    #[arg(long, env = "ESPALIER_SUSPEND")]
    suspend: Option<bool>,
    /// How often the daemon looks for a new revision [default: 30s]
    #[arg(long, env = "ESPALIER_INTERVAL", value_name = "DURATION", conflicts_with = "once")]
    interval: Option<DurationSpec>,
    /// When the daemon looks for a new revision, as a crontab line in UTC
    #[arg(long, env = "ESPALIER_SCHEDULE", value_name = "CRON", conflicts_with_all = ["once", "interval"])]
    schedule: Option<String>,
}

impl RolloutFlags {
    pub fn apply_to(&self, spec: &mut SyncSpec) {
        set(&mut spec.wait, self.wait);
        set(&mut spec.rollback_on_failure, self.rollback_on_failure);
        set(&mut spec.mode, self.mode);
        set(&mut spec.suspend, self.suspend);
        if self.interval.is_some() || self.schedule.is_some() {
            spec.interval = self.interval;
            spec.schedule = self.schedule.clone();
        }
    }
}

// The flags that apply to one pass and are not recorded.
#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "This pass")]
pub struct PassFlags {
    /// Trust nothing that is recorded: render every Sync and ask the server about every object, as diff always does
    #[arg(long, env = "ESPALIER_FULL")]
    pub full: bool,
    /// Make the deletions that would be held; those that destroy data only with =data
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, default_missing_value = "size")]
    allow_prune: Option<AllowPruneFlag>,
    /// Apply a --dir checkout that is older than the applied revision, or go back because --semver skips the applied tag
    #[arg(long)]
    allow_older: bool,
}

impl PassFlags {
    pub fn options(&self) -> Options {
        Options {
            detection: if self.full { ChangeDetection::DryRun } else { ChangeDetection::List },
            allow_prune: AllowPruneFlag::allowed(self.allow_prune),
            allow_older: self.allow_older,
            is_short_lived: true,
            ..Options::default()
        }
    }
}

/// The value of `--allow-prune`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum AllowPruneFlag {
    #[value(alias = "true")]
    Size,
    Data,
}

impl AllowPruneFlag {
    pub fn allowed(given: Option<Self>) -> AllowPrune {
        match given {
            None => AllowPrune::No,
            Some(Self::Size) => AllowPrune::Size,
            Some(Self::Data) => AllowPrune::Data,
        }
    }
}

fn set<Field, Given: Into<Field>>(field: &mut Field, given: Option<Given>) {
    if let Some(given) = given {
        *field = given.into();
    }
}

fn label(pair: &str) -> Result<(String, String), &'static str> {
    pair.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write each label as key=value")
}

fn mode_named(name: &str) -> Mode {
    if name == "observe" { Mode::Observe } else { Mode::Enforce }
}
