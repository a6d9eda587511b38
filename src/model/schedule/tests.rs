use super::*;
use fastrand::Rng;

fn at(text: &str) -> Time {
    text.parse().unwrap()
}

fn rounds(usual: usize) -> usize {
    usual * std::env::var("ESPALIER_TEST_ROUNDS").map_or(1, |times| times.parse().unwrap())
}

fn firings(line: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
    let schedule = Schedule::parse(line, Some(zone)).unwrap();
    let all = std::iter::successors(Some(at(after)), |time| schedule.next_after(*time));
    all.skip(1).take(count).map(|time| time.format("%a %d %H:%M").to_string()).collect()
}

fn windows(yaml: &str) -> Windows {
    Windows::new(&serde_yaml::from_str::<Vec<Window>>(yaml).unwrap()).unwrap()
}

fn random_field(rng: &mut Rng, field: &Field) -> String {
    if rng.u8(..3) == 0 {
        return "*".into();
    }
    let items = (0..rng.usize(1..=3)).map(|_| {
        // Readers of crontab disagree on a range that starts at weekday 7, so none is made.
        let from = rng.usize(field.first..field.last);
        let to = rng.usize(from + 1..=field.last);
        let word = |value: usize| field.words.get(value - field.first).map(|word| word.to_uppercase());
        match (rng.u8(..6), word(from), word(to)) {
            (0, ..) => format!("*/{}", rng.usize(2..7)),
            (1, ..) => format!("{from}-{to}"),
            (2, ..) => format!("{from}-{to}/{}", rng.usize(1..5)),
            (3, Some(from), Some(to)) => format!("{from}-{to}"),
            (4, ..) => to.to_string(),
            _ => from.to_string(),
        }
    });
    items.collect::<Vec<_>>().join(",")
}

fn random_line(rng: &mut Rng) -> String {
    [MINUTE, HOUR, DAY, MONTH, WEEKDAY].map(|field| random_field(rng, &field)).join(" ")
}

fn random_time(rng: &mut Rng) -> Time {
    at("2026-01-01T00:00:00Z") + TimeDelta::seconds(rng.i64(0..4 * 366 * 86_400))
}

#[test]
fn any_line_fires_when_croner_says() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..rounds(400) {
        let line = random_line(&mut rng);
        let mut now = random_time(&mut rng);
        let reference: croner::Cron = line.parse().unwrap();
        let zone: Tz = rng.choice(["UTC", "Asia/Kolkata", "Pacific/Honolulu"]).unwrap().parse().unwrap();
        let schedule = Schedule::parse(&line, Some(zone.name())).ok();
        for _ in 0..5 {
            let expected = reference.find_next_occurrence(&now.with_timezone(&zone), false).ok();
            let got = schedule.as_ref().and_then(|schedule| schedule.next_after(now));
            assert_eq!(got, expected.map(|time| time.to_utc()), "{line} in {zone} after {now}");
            let Some(got) = got else { break };
            now = got;
        }
    }
}

#[test]
fn a_damaged_line_is_refused_or_fires_later() {
    let mut rng = Rng::with_seed(2);
    let noise: Vec<char> = "*/-,? \t0179LW#@+é\0".chars().collect();
    for _ in 0..rounds(500) {
        let mut line: Vec<char> = random_line(&mut rng).chars().collect();
        for _ in 0..rng.usize(1..4) {
            let index = rng.usize(..line.len());
            line.splice(index..index + rng.usize(..2), rng.choice(&noise).copied());
        }
        let line = String::from_iter(line);
        let now = random_time(&mut rng);
        let zone = rng.choice(chrono_tz::TZ_VARIANTS).unwrap();
        match Schedule::parse(&line, Some(zone.name())) {
            Ok(schedule) => assert!(schedule.next_after(now).unwrap() > now, "{line} in {zone} after {now}"),
            Err(problem) => assert_eq!(problem.code, Code::Config),
        }
    }
}

#[test]
fn days_mean_what_they_do_in_crontab() {
    let next = |line| firings(line, "UTC", "2026-12-03T12:00:00Z", 3);
    assert_eq!(next("0 9 * * 1-5"), ["Fri 04 09:00", "Mon 07 09:00", "Tue 08 09:00"]);
    for weekend in ["0 9 * * SAT-SUN", "0 9 * * 6-7", "0 9 ? * 0,6"] {
        assert_eq!(next(weekend), ["Sat 05 09:00", "Sun 06 09:00", "Sat 12 09:00"]);
    }
    assert_eq!(next("0 9 13 * fri"), ["Fri 04 09:00", "Fri 11 09:00", "Sun 13 09:00"]);
    assert_eq!(next("@weekly"), ["Sun 06 00:00", "Sun 13 00:00", "Sun 20 00:00"]);
}

#[test]
fn a_refusal_names_the_mistake() {
    for (line, zone, cause) in [
        ("0 0 30 2 *", "UTC", "never fires"),
        ("0 0 9 * * 1", "UTC", "five fields"),
        ("@every 5m", "UTC", "five fields"),
        ("0 22-2 * * *", "UTC", "\"22-2\" as its hour"),
        ("*/0 * * * *", "UTC", "as its minute"),
        ("0 0 * * 8", "UTC", "as its weekday"),
        ("0 0 * * *", "Berlin", "not a time zone"),
    ] {
        let message = Schedule::parse(line, Some(zone)).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_change_of_the_clocks_neither_skips_nor_doubles_a_daily_firing() {
    let berlin = |line, after| firings(line, "Europe/Berlin", after, 3);
    assert_eq!(berlin("30 2 * * *", "2026-03-28T00:00:00Z"), ["Sat 28 01:30", "Sun 29 01:00", "Mon 30 00:30"]);
    assert_eq!(berlin("30 2 * * *", "2026-10-24T00:00:00Z"), ["Sat 24 00:30", "Sun 25 00:30", "Mon 26 01:30"]);
    assert_eq!(berlin("30 * * * *", "2026-10-25T00:00:00Z"), ["Sun 25 00:30", "Sun 25 01:30", "Sun 25 02:30"]);
}

#[test]
fn a_freeze_that_starts_in_a_gap_still_holds() {
    let freeze = windows("[{kind: deny, schedule: '30 2 * * 0', duration: 2h, timeZone: Europe/Berlin}]");
    assert_eq!(freeze.closed(at("2026-03-29T01:00:00Z")).unwrap().opens_at, Some(at("2026-03-29T03:00:00Z")));
}

#[test]
fn a_window_includes_its_start_and_not_its_end() {
    let weekend = windows("[{kind: deny, schedule: '0 16 * * 5', duration: 64h, timeZone: Europe/Berlin}]");
    assert_eq!(weekend.closed(at("2026-12-04T14:59:59.5Z")), None);
    assert_eq!(
        weekend.closed(at("2026-12-04T15:00:00Z")).unwrap().to_string(),
        "the deny window \"0 16 * * 5\" (Europe/Berlin) for 2days16h stops writes; the Sync opens at 2026-12-07T07:00:00Z"
    );
    assert!(weekend.closed(at("2026-12-07T06:59:59.5Z")).is_some());
    assert_eq!(weekend.closed(at("2026-12-07T07:00:00Z")), None);
}

#[test]
fn a_sync_that_is_always_denied_never_opens() {
    let closed = windows("[{kind: deny, schedule: '* * * * *', duration: 1h}]").closed(at("2026-12-04T15:00:00Z"));
    assert_eq!(closed.unwrap().opens_at, None);
}

#[test]
fn any_windows_open_at_the_first_free_hour() {
    let mut rng = Rng::with_seed(3);
    let midnight = at("2026-12-04T00:00:00Z");
    for _ in 0..rounds(40) {
        let drawn: Vec<_> = (0..rng.usize(1..4)).map(|_| (rng.bool(), rng.i64(0..24), rng.i64(1..20))).collect();
        let items = drawn.iter().map(|(allows, start, length)| {
            let kind = if *allows { "allow" } else { "deny" };
            format!("- {{kind: {kind}, schedule: '0 {start} * * *', duration: {length}h}}\n")
        });
        let windows = windows(&items.collect::<String>());
        let is_open = |hour: &i64| {
            let inside = |kind| drawn.iter().any(|w| w.0 == kind && (hour - w.1).rem_euclid(24) < w.2);
            !inside(false) && (inside(true) || drawn.iter().all(|w| !w.0))
        };
        let now = rng.i64(0..24);
        let opens_at = (now..now + 24).find(is_open).map(|hour| midnight + TimeDelta::hours(hour));
        let got = windows.closed(midnight + TimeDelta::hours(now)).map(|closed| closed.opens_at);
        assert_eq!(got, (!is_open(&now)).then_some(opens_at), "{drawn:?} at {now}");
    }
}
