//! Runs `helm template` so that the chart sees what it would in an install or an upgrade.

use super::inflation::Flags;
use super::inputs::{self, Survey};
use super::output::{self, Names};
use super::values::Opened;
use super::version;
use super::workspace::{ROOT, VALUES, depth, helm};
use crate::model::chart::{ChartRelease, Output, OwnObjects};
use crate::model::{ChartPart, Code, Manifest, SyncError, yaml};
use crate::plan::chart::{generated, id_as_written};
use crate::plan::kinds;
use crate::render::copy::Copy;
use crate::render::options::Gateway;
use crate::render::program::Program;
use crate::render::scratch::Scratch;
use crate::render::{Part, RenderContext, failure, lines_of, objects, paths, secrets};
use serde_json::{Value, json};
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const KUBECONFIG: &str = "settings/kubeconfig";
const OUTPUT: &str = "output/of/helm";
/// An old Helm's discovery takes a request for each API, and none of them leaves this machine.
const BURST_LIMIT: &str = "10000";
const PROBE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: probe}\n\
    version: {{ toJson .Capabilities.KubeVersion.Version }}\napis: {{ toJson .Capabilities.APIVersions }}\n";

/// One chart, ready to be rendered any number of times. Nothing is written or started before the first render.
pub struct Renderer<'a> {
    pub ctx: &'a RenderContext<'a>,
    pub survey: &'a Survey<'a>,
    copy: &'a Copy,
    opened: &'a Opened,
    /// The chart's file, for messages.
    subject: &'a str,
    /// The rest of the source, whose CRDs are applied along with the chart.
    beside: &'a [Arc<Part>],
    flags: Flags,
    /// The version that templates see, if it is not the chart's own.
    pub version: RefCell<Option<String>>,
    session: OnceCell<Session>,
    warnings: RefCell<Vec<String>>,
}

struct Session {
    scratch: Scratch,
    gateway: Option<Box<dyn Gateway>>,
    args: Vec<String>,
}

impl<'a> Renderer<'a> {
    pub fn new(
        ctx: &'a RenderContext<'a>,
        survey: &'a Survey<'a>,
        (copy, opened): (&'a Copy, &'a Opened),
        subject: &'a str,
        beside: &'a [Arc<Part>],
        flags: Flags,
    ) -> Self {
        Self {
            ctx,
            survey,
            copy,
            opened,
            subject,
            beside,
            flags,
            version: RefCell::default(),
            session: OnceCell::new(),
            warnings: RefCell::default(),
        }
    }

    /// Takes the warnings of the last render.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    /// Renders a second time. The result differs from `first` only in generated values.
    pub fn again(
        &self,
        release: &ChartRelease,
        own_objects: OwnObjects,
        first: &[Manifest],
    ) -> Result<Vec<Manifest>, SyncError> {
        if !self.survey.may_generate() {
            return Ok(first.into());
        }
        if self.survey.may_tell_the_time() {
            let into_the_second = Duration::from_nanos(chrono::Utc::now().timestamp_subsec_nanos().into());
            std::thread::sleep(Duration::from_secs(1).saturating_sub(into_the_second));
        }
        self.once(release, own_objects)
    }

    /// Renders the chart. Each manifest's position is its template's path in the copy.
    pub fn once(&self, release: &ChartRelease, own_objects: OwnObjects) -> Result<Vec<Manifest>, SyncError> {
        let session = match self.session.get() {
            Some(session) => session,
            None => self.start().map(|session| self.session.get_or_init(|| session))?,
        };
        session.gateway.iter().for_each(|gateway| gateway.show(own_objects));
        let manifests = self.run(session, release).or_else(|problem| match &session.gateway {
            // The chart may object to the CRDs of a subchart that turns out to be switched off.
            Some(gateway)
                if problem.code == Code::Render && self.announce(&**gateway, self.declared_crds(0).iter()) =>
            {
                self.run(session, release).map_err(|_| {
                    self.announce(&**gateway, self.declared_crds(usize::MAX).iter());
                    problem
                })
            }
            _ => Err(problem),
        })?;
        // Helm installs the crds/ of the subcharts that are switched on, and only a render tells which those are.
        let crds = manifests.iter().filter(|manifest| manifest.chart == Some(ChartPart::Crds));
        match &session.gateway {
            Some(gateway) if self.announce(&**gateway, crds) => self.run(session, release),
            _ => Ok(manifests),
        }
    }

    /// A render with `files`, from an earlier `Output`, in place of the chart's other files.
    pub fn with_files(
        &self,
        release: &ChartRelease,
        files: &BTreeMap<String, String>,
    ) -> Result<Vec<Manifest>, SyncError> {
        let copy = inputs::with_other_files(self.ctx, self.copy, files)?;
        let then =
            Renderer::new(self.ctx, self.survey, (&copy, self.opened), self.subject, self.beside, self.flags.clone());
        Renderer { version: self.version.clone(), ..then }.once(release, OwnObjects::Shown)
    }

    /// Builds the `Output` to store. `taken` are values that were copied from live Secrets.
    pub fn output(&self, manifests: Vec<Manifest>, taken: Vec<String>) -> Output {
        let templated = manifests.iter().filter(|it| it.chart != Some(ChartPart::Crds)).map(Manifest::value);
        let (own, mut others): (Vec<_>, Vec<_>) = templated.partition(|object| id_as_written(object).is_secret());
        let own = own.iter().flat_map(generated::secret_values).filter(|value| generated::looks_generated(value));
        let mut values: Vec<_> = own.chain(taken).chain(self.looked_up()).collect();
        let all = secrets::redactor(&values);
        others.retain(|object| all.is_within(object));
        values.retain(|value| {
            let one = secrets::redactor(std::slice::from_ref(value));
            others.iter().any(|object| one.is_within(object))
        });
        Output { manifests, secrets: values, files: self.survey.other_files() }
    }

    /// Whether `lookup` finds nothing, even if there is a cluster.
    pub fn is_blind(&self) -> bool {
        self.flags.sets_capabilities()
    }

    /// The secret values that the renders so far may hold.
    pub fn secrets(&self) -> Vec<String> {
        [self.opened.secret.clone(), self.looked_up()].concat()
    }

    fn gateway(&self) -> Option<&(dyn Gateway + 'static)> {
        self.session.get()?.gateway.as_deref()
    }

    fn looked_up(&self) -> Vec<String> {
        self.gateway().map(Gateway::secrets).unwrap_or_default()
    }

    fn start(&self) -> Result<Session, SyncError> {
        let options = self.ctx.options;
        // The folder holds secrets: Helm writes its output there, generated passwords included.
        let scratch = Scratch::new(true)?;
        self.copy.write(&scratch)?;
        // With --output-dir, Helm does not validate the objects against the cluster. The pass does that.
        let mut args = [vec![format!("--output-dir={OUTPUT}")], self.completed_flags(&scratch)?.args()].concat();
        args.extend((!options.namespace.is_empty()).then(|| format!("--namespace={}", options.namespace)));
        let values = self.copy.files.keys().filter(|place| paths::within(VALUES, place).is_some());
        args.extend(values.map(|place| format!("--values={place}")));
        let cluster = options.cluster().filter(|_| !self.is_blind());
        let gateway = cluster.map(|cluster| cluster.gateway(options.release_name())).transpose()?;
        if let Some(gateway) = &gateway {
            self.announce(&**gateway, self.declared_crds(usize::MAX).iter());
            args.extend(self.connect(&scratch, &**gateway)?);
        }
        Ok(Session { scratch, gateway, args })
    }

    /// Writes the kubeconfig, and returns the arguments that make Helm use it.
    fn connect(&self, scratch: &Scratch, gateway: &dyn Gateway) -> Result<Vec<String>, SyncError> {
        scratch.write(KUBECONFIG, kubeconfig(gateway.url()).to_string().as_bytes())?;
        // Without --validate, Helm 3 shows charts its built-in list of APIs. Helm 4 refuses it with --dry-run.
        let validate = self.is_helm_3()?.then_some("--validate");
        Ok(["--dry-run=server", "--disable-openapi-validation"].into_iter().chain(validate).map(String::from).collect())
    }

    /// Helm takes its capabilities either all from flags or all from the cluster. So if the Sync sets only the version
    /// or only the APIs, a small chart first prints the cluster's.
    fn completed_flags(&self, scratch: &Scratch) -> Result<Flags, SyncError> {
        let options = self.ctx.options;
        let mut flags = self.flags.clone();
        let sets_half = options.helm.is_some() && flags.kube_version.is_some() == flags.api_versions.is_empty();
        let Some(cluster) = options.cluster().filter(|_| sets_half) else { return Ok(flags) };
        let gateway = cluster.gateway(options.release_name())?;
        scratch.write("probe/Chart.yaml", b"{apiVersion: v2, name: probe, version: 1.0.0}")?;
        scratch.write("probe/templates/probe.yaml", PROBE.as_bytes())?;
        let outcome = connected_helm(scratch, self.subject)?
            .args(["template", "./probe", &format!("--output-dir={OUTPUT}")])
            .args(self.connect(scratch, &*gateway)?)
            .run(self.subject, self.ctx.deadline)?;
        outcome.map_err(|_| failure(format!("Helm cannot read the cluster's capabilities for {}", self.subject)))?;
        for (_, printed) in scratch.take(OUTPUT, self.subject)? {
            for (_, facts) in yaml::values(&printed).unwrap_or_default() {
                flags.kube_version = flags.kube_version.or(facts["version"].as_str().map(String::from));
                if flags.api_versions.is_empty() {
                    flags.api_versions = serde_json::from_value(facts["apis"].clone()).unwrap_or_default();
                }
            }
        }
        scratch.write(KUBECONFIG, b"")?;
        Ok(flags)
    }

    fn is_helm_3(&self) -> Result<bool, SyncError> {
        let version = Program::version("helm", &["version", "--template={{.Version}}"], self.ctx.deadline);
        self.ctx.check_deadline(self.subject)?;
        // Without Helm, the render itself says what to install.
        let unknown = || failure(format!("`helm version` fails, so Helm cannot render {}", self.subject));
        version.map_or(Ok(false), |version| Ok(version.ok_or_else(unknown)?.starts_with(b"v3.")))
    }

    /// What the `crds/` hold, down to this depth of subcharts, and outermost first. Nothing if they are skipped.
    fn declared_crds(&self, deepest: usize) -> Vec<Manifest> {
        let counts = |place: &str| !self.flags.skips_crds && depth(place) <= deepest;
        let mut files: Vec<_> = self.survey.crd_files().filter(|(place, _)| counts(place)).collect();
        files.sort_by_key(|(place, _)| depth(place));
        let locate = lines_of("");
        files.iter().filter_map(|(_, file)| objects::read(file, &locate).ok()).flat_map(|it| it.manifests).collect()
    }

    /// Helm installs `crds` before it renders. The kinds that the rest of the source defines will be served too.
    fn announce<'m>(&self, gateway: &dyn Gateway, crds: impl Iterator<Item = &'m Manifest>) -> bool {
        let own: Vec<_> = crds.filter_map(definition).collect();
        let others = self.beside.iter().flat_map(|part| &part.manifests).filter_map(definition);
        let mut kinds: Vec<_> = own.iter().flat_map(kinds::defined_by).collect();
        others.for_each(|crd| kinds.extend(kinds::defined_by(&crd)));
        let found = if !own.is_empty() && self.survey.may_look_up() { own } else { Vec::new() };
        gateway.announce(kinds, found.into_iter().map(kinds::as_established).collect())
    }

    fn run(&self, session: &Session, release: &ChartRelease) -> Result<Vec<Manifest>, SyncError> {
        let scratch = &session.scratch;
        let subject = self.subject;
        self.set_revision(scratch, release.revision)?;
        self.version.borrow().iter().try_for_each(|version| version::write(scratch, self.copy, version))?;
        let name = self.ctx.options.release_name();
        let outcome = connected_helm(scratch, subject)?
            .args(["template"])
            .args(&session.args)
            .args((!release.is_install()).then_some("--is-upgrade"))
            .args(["--"].into_iter().chain((!name.is_empty()).then_some(name)))
            .args([format!("./{ROOT}")])
            .run(subject, self.ctx.deadline)?;
        outcome.map_err(|said| failure(format!("Helm cannot render {subject}: {}", self.explain(&said, session))))?;
        let files = scratch.take(OUTPUT, subject)?;
        files.iter().try_for_each(|(_, content)| self.opened.refuse_ciphertext(content))?;
        let part = output::read(&files, self.copy)?;
        self.warnings.replace(part.warnings);
        Ok(part.manifests.into_iter().map(|manifest| self.shielded(manifest)).collect())
    }

    /// Escapes each `$` of a looked-up password, which variable substitution would otherwise change.
    fn shielded(&self, manifest: Manifest) -> Manifest {
        if self.ctx.options.variables.is_none() || !manifest.json().contains('$') {
            return manifest;
        }
        let mut json = manifest.json().to_owned();
        for secret in self.looked_up().iter().filter(|secret| secret.contains("$$") || secret.contains("${")) {
            let quoted = Value::from(secret.as_str()).to_string();
            let written = &quoted[1..quoted.len() - 1];
            json = json.replace(written, &written.replace('$', "$$"));
        }
        serde_json::from_str(&json).map_or(manifest.clone(), |object| manifest.with_body(&object))
    }

    /// `helm template` has no revision flag, so add a template that sets `.Release.Revision`. The deepest runs first.
    fn set_revision(&self, scratch: &Scratch, revision: u64) -> Result<(), SyncError> {
        let depth = self.copy.files.keys().map(|place| place.matches('/').count()).max().unwrap_or_default();
        let place = format!("{ROOT}/templates/{}revision.yaml", "espalier/".repeat(depth));
        let text = format!("{{{{ $_ := set .Release \"Revision\" {revision} }}}}{}", self.opened.integer_template());
        scratch.write(&place, text.as_bytes()).map(drop)
    }

    /// Rewrites Helm's error message to use source paths and to hide secret values.
    fn explain(&self, said: &str, session: &Session) -> String {
        let said = said.find("Error: ").map_or(said, |start| &said[start..]);
        let mut said = said.split("Use --debug flag").next().unwrap_or_default().to_owned();
        if let Some(gateway) = &session.gateway {
            said = said.replace(gateway.url(), "");
        }
        let names = Names::of(self.copy);
        let words = said.split_inclusive([' ', '\n', '(', ':', '"']).map(|word| {
            let name = word.trim_end_matches([' ', '\n', '(', ':', '"']);
            let origin = names.place(name).map(|place| output::origin(self.copy, &place));
            let origin = origin.filter(|origin| paths::split(origin).1 == paths::split(name).1);
            origin.map_or(word.to_owned(), |origin| word.replacen(name, origin, 1))
        });
        let hidden = [&self.opened.secret[..], &self.opened.given, &self.looked_up()].concat();
        secrets::retell(&words.collect::<String>(), &session.scratch, &hidden)
    }
}

/// The manifest's object, if that is a CRD.
fn definition(manifest: &Manifest) -> Option<Value> {
    let object = manifest.json().contains("\"CustomResourceDefinition\"").then(|| manifest.value());
    object.filter(|object| object["kind"] == "CustomResourceDefinition")
}

fn connected_helm(scratch: &Scratch, subject: &str) -> Result<Program, SyncError> {
    let kubeconfig = scratch.path().join(KUBECONFIG);
    Ok(helm(scratch, subject)?
        .env("KUBECONFIG", &kubeconfig)
        .env("HELM_BURST_LIMIT", BURST_LIMIT)
        // Helm would store two files for each API, which no later run reads. Given a file for a folder, it does without.
        .env("KUBECACHEDIR", &kubeconfig))
}

fn kubeconfig(url: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "gateway",
        "clusters": [{"name": "gateway", "cluster": {"server": url}}],
        "contexts": [{"name": "gateway", "context": {"cluster": "gateway"}}],
    })
}
