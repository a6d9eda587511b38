//! A Sync's `healthRules`, in CEL.

mod meter;

use super::object::{Condition, Object};
use super::{degraded, healthy, one_line, progressing, stalled};
use crate::api::sync::HealthRule;
use crate::model::Verdict;
use cel::{Context, Env, ExecutionError, IdedExpr};
use meter::Meter;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::thread;

const LONGEST: usize = 2000;
const DEEPEST: u16 = 32;
/// The generated parser takes over 100 KiB of stack for each level of nesting. Untouched pages cost no memory.
const PARSER_STACK: usize = 64 << 20;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the standard library leaves these names free");
    Arc::new(env)
});

pub struct Rule {
    healthy: Expression,
    degraded: Option<Expression>,
}

impl Rule {
    pub fn compile(rule: &HealthRule) -> Result<Self, String> {
        let compile = |field: &str, source: &str| Expression::compile(source).map_err(|why| format!("`{field}` {why}"));
        Ok(Self {
            healthy: compile("healthy", &rule.healthy)?,
            degraded: rule.degraded.as_deref().map(|source| compile("degraded", source)).transpose()?,
        })
    }

    /// A rule that cannot be evaluated gives `Progressing`, so that a wait never succeeds because of it.
    pub fn verdict(&self, object: Object) -> Verdict {
        if let Some(rule) = &self.degraded {
            let reason = format!("the degraded rule holds: {}", rule.source);
            match rule.evaluate(object) {
                // The status of an earlier generation may show the very failure that this one repairs.
                Answer::Yes if is_outdated(object) => return degraded(reason),
                Answer::Yes => return stalled(reason, None),
                Answer::Broken(why) => return progressing(format!("the degraded rule {why}: {}", rule.source)),
                Answer::No | Answer::Missing(_) => {}
            }
        }
        let source = &self.healthy.source;
        match self.healthy.evaluate(object) {
            Answer::Yes => healthy(format!("the healthy rule holds: {source}")),
            Answer::No => progressing(format!("the healthy rule does not hold yet: {source}")),
            Answer::Missing(field) => progressing(format!("the healthy rule waits for {field}: {source}")),
            Answer::Broken(why) => progressing(format!("the healthy rule {why}: {source}")),
        }
    }
}

fn is_outdated(object: Object) -> bool {
    let newest = object.conditions().filter_map(Condition::generation).max();
    newest.map_or_else(|| object.stale(), |generation| object.behind(generation)).is_some()
}

enum Answer {
    Yes,
    No,
    Missing(String),
    Broken(String),
}

struct Expression {
    source: String,
    metered: IdedExpr,
    /// The top-level fields that the expression reads.
    fields: BTreeSet<String>,
}

impl Expression {
    fn compile(source: &str) -> Result<Self, String> {
        if source.len() > LONGEST {
            return Err(format!("is longer than {LONGEST} bytes; shorten it"));
        }
        thread::scope(|scope| {
            let parser = thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || Self::parse(source));
            parser.map_err(|error| format!("cannot be compiled: {error}"))?.join().map_err(|_| "does not compile")?
        })
    }

    fn parse(source: &str) -> Result<Self, String> {
        let parsed = ENV.parser().max_recursion_depth(DEEPEST).parse(source);
        let mut metered = parsed.map_err(|errors| match errors.errors.first() {
            Some(first) => one_line(&format!("does not compile at {}:{}: {}", first.pos.0, first.pos.1, first.msg)),
            None => "does not compile".into(),
        })?;
        let fields = meter::install(&mut metered)?;
        Ok(Self { source: source.into(), metered, fields })
    }

    fn evaluate(&self, object: Object) -> Answer {
        let meter = Meter::default();
        let result = catch_unwind(AssertUnwindSafe(|| {
            let mut context = Context::with_env(ENV.clone());
            meter.attach(&mut context);
            for name in &self.fields {
                match &object.0[name] {
                    // So that `has(status.phase)` is false, not an error.
                    Value::Null if matches!(name.as_str(), "status" | "spec" | "metadata") => {
                        context.add_variable_from_value(name, HashMap::<String, cel::Value>::new());
                    }
                    Value::Null => {}
                    value => context.add_variable_from_value(name, convert(value)),
                }
            }
            context.resolve(&self.metered)
        }));
        // The interpreter's own messages quote values, which may be a Secret's.
        match result {
            _ if meter.is_spent() => Answer::Broken("costs too much on this object".into()),
            Ok(Ok(cel::Value::Bool(true))) => Answer::Yes,
            Ok(Ok(cel::Value::Bool(false))) => Answer::No,
            Ok(Ok(_)) => Answer::Broken("gives neither true nor false".into()),
            Ok(Err(ExecutionError::NoSuchKey(name) | ExecutionError::UndeclaredReference(name))) => {
                let is_public = self.source.contains(name.as_str());
                Answer::Missing(if is_public { format!("the field {name}") } else { "a field".into() })
            }
            Ok(Err(ExecutionError::IndexOutOfBounds(_))) => Answer::Missing("an item of a list".into()),
            Ok(Err(ExecutionError::NoSuchOverload(types))) => Answer::Broken(format!("fails ({types})")),
            Ok(Err(_)) | Err(_) => Answer::Broken("fails on this object's values".into()),
        }
    }
}

/// The crate's own conversion makes integers unsigned, so that `replicas - 1` fails. A null field counts as missing.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| cel::Value::Float(number.as_f64().unwrap_or_default()), cel::Value::Int)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            present.map(|(name, value)| (name.clone(), convert(value))).collect::<HashMap<_, _>>().into()
        }
    }
}
