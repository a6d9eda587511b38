//! A cost limit for CEL, which has none of its own.
//!
//! An expression is rewritten so that it pays for every value it reads and every turn of a loop. No permitted function
//! gives much more than it takes, so the budget bounds time and memory alike.

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::objects::OptionalValue;
use cel::{Context, ExecutionError, IdedExpr, Value};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// In values read; 16 bytes of text count as one.
const BUDGET: i64 = 250_000;
const DEEPEST_LOOP: usize = 3;
/// Limits nesting, because the interpreter recurses on the caller's stack.
const DEEPEST: usize = 24;

/// Names that no source text can spell.
const TOLL: &str = "@toll";
const READ: &str = "@read";

const FUNCTIONS: &str = "bool bytes charAt contains double duration dyn endsWith getDate getDayOfMonth getDayOfWeek \
    getDayOfYear getFullYear getHours getMilliseconds getMinutes getMonth getSeconds hasValue int lowerAscii matches \
    none of ofNonZeroValue or orValue size split startsWith string substring timestamp trim type uint upperAscii value";

/// Identifiers that name a type or a namespace, not a field.
const RESERVED: &[&str] = &["bool", "bytes", "double", "int", "list", "map", "null_type", "optional", "string", "uint"];

/// Rewrites `expression`, and returns the top-level fields that it reads.
pub fn install(expression: &mut IdedExpr) -> Result<BTreeSet<String>, String> {
    let mut rewriter = Rewriter::default();
    rewriter.visit(expression)?;
    Ok(rewriter.fields)
}

#[derive(Default)]
struct Rewriter {
    fields: BTreeSet<String>,
    loop_variables: Vec<String>,
    /// The size of what has been visited, from which a loop's body is priced.
    size: i64,
    depth: usize,
}

impl Rewriter {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if self.depth >= DEEPEST {
            return Err(format!("nests more than {DEEPEST} levels deep; flatten it"));
        }
        self.depth += 1;
        self.rewrite(node)?;
        self.depth -= 1;
        Ok(())
    }

    fn rewrite(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        self.size += 1;
        if let Some(root) = path_root(&node.expr) {
            let is_local = self.loop_variables.iter().any(|name| name == root);
            // The accumulators of loops begin with `@`, and hold only what has been paid for.
            if is_local || !(root.starts_with('@') || RESERVED.contains(&root)) {
                self.fields.extend((!is_local).then(|| root.to_owned()));
                charge(node, 0, 0);
            }
            return Ok(());
        }
        match &mut node.expr {
            Expr::Select(select) => self.visit(&mut select.operand),
            Expr::Call(call) => {
                let price = price(call)?;
                call.target.as_deref_mut().into_iter().chain(&mut call.args).try_for_each(|part| self.visit(part))?;
                if price > 0 {
                    charge(node, price, 0);
                }
                Ok(())
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.visit(item)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => self.visit(&mut entry.key).and_then(|()| self.visit(&mut entry.value)),
                EntryExpr::StructField(field) => self.visit(&mut field.value),
            }),
            Expr::Comprehension(each) => {
                self.visit(&mut each.iter_range)?;
                let outer = self.loop_variables.len();
                let before = self.size;
                if outer >= DEEPEST_LOOP {
                    return Err(format!("nests more than {DEEPEST_LOOP} loops; flatten it"));
                }
                self.loop_variables.push(each.iter_var.clone());
                self.visit(&mut each.loop_step)?;
                self.loop_variables.truncate(outer);
                charge(&mut each.iter_range, 0, self.size - before);
                Ok(())
            }
            Expr::Literal(LiteralValue::String(text)) => {
                self.size += text_size(text.len());
                Ok(())
            }
            Expr::Struct(_) => Err("builds a message, which a rule has no types for".into()),
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }
}

/// The `a` of `a.b.c`.
fn path_root(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Ident(name) => Some(name),
        Expr::Select(select) => path_root(&select.operand.expr),
        _ => None,
    }
}

/// What a call costs beyond its arguments.
fn price(call: &CallExpr) -> Result<i64, String> {
    let name = call.func_name.as_str();
    let is_operator = !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    match (name, call.args.last().map(|pattern| &pattern.expr)) {
        // A pattern is compiled anew for each call, and counted repetition can make that slow.
        ("matches", Some(Expr::Literal(LiteralValue::String(pattern)))) => {
            Ok(if pattern.contains('{') { BUDGET / 20 } else { 1000 + 10 * pattern.len() as i64 })
        }
        ("matches", _) => Err("must give matches() its pattern as a quoted string".into()),
        _ if is_operator || FUNCTIONS.split_whitespace().any(|known| known == name) => Ok(0),
        _ => Err(format!("calls {name}(), which is not a function that rules have")),
    }
}

/// Turns `x` into `@read(@toll(fixed), x, per_item)`. The toll comes first, so that `x` is not read over budget.
fn charge(node: &mut IdedExpr, fixed: i64, per_item: i64) {
    let id = node.id;
    let number = |value: i64| IdedExpr { id, expr: Expr::Literal(LiteralValue::Int(value.into())) };
    let call =
        |name: &str, args| IdedExpr { id, expr: Expr::Call(CallExpr { func_name: name.into(), target: None, args }) };
    *node = call(READ, vec![call(TOLL, vec![number(fixed)]), std::mem::take(node), number(per_item)]);
}

/// What one evaluation has spent.
#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicI64>);

impl Meter {
    pub fn attach(&self, context: &mut Context) {
        let toll = self.clone();
        let read = self.clone();
        let toll = move |cost: i64| toll.spend(cost).map(|()| true);
        let read = move |_paid: bool, value: Value, per_item: i64| {
            let items = match &value {
                Value::List(items) => items.len(),
                Value::Map(map) => map.map.len(),
                _ => 0,
            };
            read.spend(size(&value) + per_item * items as i64).map(|()| value)
        };
        let added = context.add_function(TOLL, toll).and_then(|()| context.add_function(READ, read));
        added.expect("no library declares a name that begins with @toll or @read");
    }

    pub fn is_spent(&self) -> bool {
        self.0.load(Relaxed) > BUDGET
    }

    fn spend(&self, cost: i64) -> Result<(), ExecutionError> {
        self.0.fetch_add(cost, Relaxed);
        if self.is_spent() { Err(ExecutionError::function_error(TOLL, "over budget")) } else { Ok(()) }
    }
}

fn text_size(bytes: usize) -> i64 {
    bytes as i64 / 16
}

fn size(value: &Value) -> i64 {
    1 + match value {
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.map.iter().map(|(key, value)| size(&key.into()) + size(value)).sum(),
        Value::String(text) => text_size(text.len()),
        Value::Bytes(bytes) => text_size(bytes.len()),
        Value::Opaque(_) => <&OptionalValue>::try_from(value).ok().and_then(OptionalValue::value).map_or(0, size),
        _ => 0,
    }
}
