use super::*;

const WIDGET: &str = "example.com/v1 Widget";

fn rule(healthy: &str, degraded: Option<&str>) -> HealthRule {
    HealthRule {
        group: "example.com".into(),
        kind: "Widget".into(),
        healthy: healthy.into(),
        degraded: degraded.map(String::from),
    }
}

fn health_checker(healthy: &str) -> HealthChecker {
    HealthChecker::new(&[rule(healthy, None)]).unwrap()
}

#[test]
fn a_rule_overrides_the_conventions_and_a_missing_field_means_not_yet() {
    let health_checker =
        HealthChecker::new(&[rule("status.pool.up >= spec.size - 1", Some("status.pool.lost > 0"))]).unwrap();
    expect_of(
        &health_checker,
        WIDGET,
        &[
            ("progressing the field pool", "spec: {size: 3}"),
            ("progressing the field pool", "spec: {size: 3}, status: {pool: null, phase: Ready}"),
            ("progressing does not hold", "spec: {size: 3}, status: {pool: {up: 1}}"),
            ("healthy", "spec: {size: 3}, status: {pool: {up: 2}, phase: Failed}"),
            ("degraded!", "spec: {size: 3}, status: {pool: {up: 2, lost: 1}}"),
            ("degraded", "spec: {size: 3}, status: {observedGeneration: 1, pool: {lost: 1}}"),
            ("progressing degraded rule fails", "spec: {size: 3}, status: {pool: {up: 2, lost: many}}"),
        ],
    );
    assert!(health_checker.needs_body(&GroupKind::new("example.com", "Widget"), false));
}

#[test]
fn the_usual_idioms_work() {
    let status = "data: {mode: 'on'}, status: {observedGeneration: 2, load: 0.5, at: '2026-01-01T00:00:00Z', conditions: [{type: Ready, status: 'True'}, {type: Odd}]}";
    for source in [
        "status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')",
        "status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')",
        "status.conditions.exists_one(c, has(c.status)) && 'Odd' in status.conditions.map(c, c.type)",
        "status.conditions[0].type.lowerAscii().matches('^re.{3}$')",
        "status.observedGeneration == metadata.generation && status.load < 1 && data.mode == 'on'",
        "!has(spec.paused) && status.?phase.orValue('Up') == 'Up' && optional.of(1).hasValue()",
        "type(kind) == string && size(status.conditions) == 2 && data.all(key, data[key] != '')",
        "timestamp(status.at) + duration('1h') > timestamp(status.at) ? true : status.absent",
    ] {
        expect_of(&health_checker(source), WIDGET, &[("healthy", status)]);
    }
    expect_of(&health_checker("status.conditions[5].type == 'Ready'"), WIDGET, &[("progressing waits", status)]);
    expect_of(&health_checker("status.load"), WIDGET, &[("progressing neither true nor false", status)]);
}

#[test]
fn a_rule_that_cannot_work_is_a_config_error() {
    let refusal =
        |rules: &[HealthRule]| HealthChecker::new(rules).err().filter(|it| it.code == Code::Config).unwrap().message;
    for (source, cause) in [
        ("status.phase ==", "`healthy` does not compile at 1:"),
        ("", "does not compile"),
        ("status.phase.startWith('U')", "startWith()"),
        ("status.phase.matches(spec.pattern)", "quoted string"),
        ("a.all(b, b.all(c, c.all(d, d.all(e, e))))", "more than 3 loops"),
        (&"true && ".repeat(300), "longer than"),
        (&format!("{}1{}", "(".repeat(900), ")".repeat(900)), "does not compile"),
        (&format!("a{}", ".a".repeat(900)), "does not compile"),
    ] {
        let message = refusal(&[rule(source, None)]);
        assert!(message.starts_with("healthRules for Widget.example.com: ") && message.contains(cause), "{message}");
    }
    assert!(refusal(&[rule("true", Some("("))]).contains("`degraded`"));
    assert!(refusal(&[rule("true", None), rule("false", None)]).contains("two rules"));
}

#[test]
fn the_deepest_rule_that_is_accepted_fits_a_threads_stack() {
    let path = format!("has(status{})", ".a".repeat(28));
    for (before, after) in [("(", ") == true"), ("[", "].all(x, x)"), ("string(", ").matches('t')"), ("{'a': ", "}.a")]
    {
        let sources = (1..40).map(|depth| format!("{}{path}{}", before.repeat(depth), after.repeat(depth)));
        let health_checkers: Vec<_> =
            sources.map_while(|source| HealthChecker::new(&[rule(&source, None)]).ok()).collect();
        assert!((5..39).contains(&health_checkers.len()), "{before} {}", health_checkers.len());
        expect_of(health_checkers.last().unwrap(), WIDGET, &[("progressing waits", "")]);
    }
}

#[test]
fn a_costly_rule_is_stopped() {
    let items = format!("spec: {{items: {}}}", Value::from_iter(0..2000));
    let digits = format!("[{}]", ["1"; 200].join(","));
    for source in [
        "spec.items.all(a, spec.items.all(b, spec.items.all(c, a + b + c >= 0)))".to_owned(),
        format!("{digits}.all(a, {digits}.all(b, {digits}.all(c, true)))"),
        format!("size([kind]{}) > 0", format!(".map(s, [{}])", ["s"; 30].join(",")).repeat(12)),
        format!("size([kind]{}) > 0", ".map(s, s+s+s+s+s+s+s+s)".repeat(10)),
        "spec.items.all(a, kind.matches('W{1,2}'))".to_owned(),
    ] {
        expect_of(&health_checker(&source), WIDGET, &[("progressing costs too much", &items)]);
    }
    expect_of(&health_checker("spec.items.all(a, a >= 0)"), WIDGET, &[("healthy", &items)]);
}

#[test]
fn a_failing_rule_quotes_no_value() {
    for source in [
        "status[data.password]",
        "int(data.password) > 0",
        "data.password + 1 > 0",
        "data.password",
        "data.password > 1",
    ] {
        let verdict = health_checker(source).verdict(&object(WIDGET, "data: {password: hunter2}"), None);
        assert!(verdict.health == Health::Progressing && !verdict.reason.contains("hunter2"), "{}", verdict.reason);
    }
}

#[test]
fn a_damaged_rule_is_refused_or_gives_a_verdict() {
    let source = "status.conditions.exists(c, c.type.substring(1) == 'Ready') || size(spec.?a.orValue([1])) / -1 > {'a': 2u}['a']";
    let noise: Vec<char> = "()[]{}.,'\"\\?:!-+%9ue é\n@".chars().collect();
    let mut rng = Rng::with_seed(5);
    for _ in 0..rounds(60) {
        let mut letters: Vec<char> = source.chars().collect();
        let index = rng.usize(..letters.len() - 3);
        letters.splice(index..index + rng.usize(..4), rng.choice(&noise).copied());
        let source = String::from_iter(letters);
        match HealthChecker::new(&[rule(&source, None)]) {
            Ok(health_checker) => {
                let verdict = health_checker.verdict(&object(WIDGET, "status: {conditions: [{type: é}]}"), None);
                assert!(verdict.reason.starts_with("the healthy rule") && !verdict.awaits_status, "{source}");
            }
            Err(problem) => assert!(!problem.message.contains('\n'), "{source}"),
        }
    }
}
