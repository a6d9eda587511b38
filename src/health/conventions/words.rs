//! What the words in a phase, a reason or a condition's type say.

/// From the most reassuring to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Good,
    /// The absence of something good, without a cause: `NotReady`.
    Lacking,
    Busy,
    Paused,
    Bad,
}

/// Each entry matches the start of a word, or all of it if it ends in a dot.
const BAD: &str = "fail. fails. failed failing failure err. error invalid. degrad broken crash denied reject refus \
    forbidden unauthor unauthent unhealthy abort fatal stall stuck timeout timedout exceed expired conflict unsupported \
    unreach unschedul unrecover unsuccess unable cannot misconfig corrupt lost. fault exception critical backoff \
    incompatible insufficient cancel blocked red. bad. mismatch violat orphan missing notfound unresolv unsatisf \
    unexpected unrecogni malformed illegal incorrect wrong duplicate exhausted revoked evicted oom. killed dead. \
    rolledback rollbacked noncompliant inconsistent impaired inaccessible problem panic declined disallowed terminal. \
    inadmissible abnormal damaged unusable untrusted unresponsive unparsable infeasible prohibited collision outage \
    excessive nonexistent";
const PAUSED: &str = "paused suspended hibernated stopped halted frozen. cordoned";
const LACKING: &str = "unknown notready incomplete offline down. inactive outdated stale. yellow partial disconnected";
const BUSY: &str = "progress inprogress pending wait await queue init. new. requested submitted started retry \
    inqueue bootstrap. initiated. delayed.";
const GOOD: &str = "ready health available success succeed. succeeded complete done. finished running active. bound. \
    established deployed installed synced synchronized reconciled applied provisioned created accepted programmed \
    admitted valid. validated verified ok. online up. uptodate green. connected issued resolved approved serving \
    stable. normal. passed published configured updated upgraded initialized compliant operational reachable \
    satisfied converged restored listening watching activated attached authenticated delivered \
    enforced generated imported exported joined loaded promoted signed uploaded processed pass. \
    accomplished realized registered allocated assigned associated injected discovered exposed propagated \
    functional met. adopted authorized bootstrapped mounted alive. consistent replicated distributed fulfilled \
    granted unsealed good.";
/// Work that ends, unlike `Serving` or `Monitoring`, and so speaks against a condition that is True.
const TRANSITIONS: &str = "progress inprogress pending wait await creating updating upgrading reconciling deploying \
    provisioning installing initiali starting restarting deleting terminating rolling retrying migrating restoring \
    resizing expanding replacing rebalancing rebuilding rotating draining decommissioning resuming stopping recovering \
    bootstrapping";
/// Work that ends, as a noun: `UpgradeRunning` is not yet done, though `ClusterRunning` is.
const TASKS: &str = "upgrade. update. upscale. downscale. rebalance. restore. migration. build. rollout.";
const NEGATIONS: &[&str] = &["not", "no", "non", "without"];
/// Words that mean a failure when negated, as in `NotFound`.
const NEEDS: &str = "found. valid. allowed permitted supported authorized matching match. enough \
    reachable accessible compatible responding";
/// Phrases that mean something else than their words.
const PHRASES: &[(&str, &str)] = &[
    // `UnAvailable` is one word.
    (" un ", " un"),
    (" as expected ", " ok "),
    (" failed over ", " promoted "),
    (" too many ", " excessive "),
    (" too large ", " excessive "),
    (" up to date ", " uptodate "),
    (" out of date ", " outdated "),
    (" out of sync ", " outdated "),
    (" in sync ", " synced "),
    (" rolled out ", " deployed "),
    (" rolled back ", " rolledback "),
    (" timed out ", " timedout "),
    (" back off ", " backoff "),
    (" non compliant ", " noncompliant "),
    (" can t ", " cannot "),
    (" can not ", " cannot "),
    (" couldn t ", " could not "),
    (" doesn t ", " does not "),
    (" out of memory ", " oom "),
    (" limit reached ", " exceeded "),
    (" ready to start ", " pending "),
    (" in execution ", " inprogress "),
    (" scaling up ", " resizing "),
    (" scaling down ", " resizing "),
    (" scaling out ", " resizing "),
    (" scaling in ", " resizing "),
    (" storage full ", " exhausted "),
    (" disk full ", " exhausted "),
];

/// The words of `CamelCase`, `snake_case` or plain text, in lower case.
pub fn split(text: &str) -> Vec<String> {
    let letters: Vec<char> = text.chars().take(200).collect();
    let mut spaced = String::from(" ");
    for (index, letter) in letters.iter().enumerate() {
        let follows_lower = index.checked_sub(1).and_then(|it| letters.get(it)).is_some_and(|it| it.is_lowercase());
        let leads_lower = letters.get(index + 1).is_some_and(|it| it.is_lowercase());
        if (!letter.is_alphabetic() || letter.is_uppercase() && (follows_lower || leads_lower))
            && !spaced.ends_with(' ')
        {
            spaced.push(' ');
        }
        spaced.extend(letter.is_alphabetic().then(|| letter.to_ascii_lowercase()));
    }
    spaced.push(' ');
    for (phrase, word) in PHRASES {
        if spaced.contains(phrase) {
            spaced = spaced.replace(phrase, word);
        }
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Whether any word of `text` is one of `wanted`.
pub fn has(text: &str, wanted: &[&str]) -> bool {
    split(text).iter().any(|word| wanted.contains(&word.as_str()))
}

/// Whether the last word of `text` is one of `wanted`.
pub fn ends_in(text: &str, wanted: &[&str]) -> bool {
    split(text).last().is_some_and(|word| wanted.contains(&word.as_str()))
}

fn is_listed(word: &str, entries: &str) -> bool {
    let fits = |entry: &str| entry.strip_suffix('.').map_or_else(|| word.starts_with(entry), |whole| word == whole);
    entries.split_ascii_whitespace().any(fits)
}

fn listed_tone(word: &str) -> Option<Tone> {
    let lists =
        [(BAD, Tone::Bad), (PAUSED, Tone::Paused), (LACKING, Tone::Lacking), (BUSY, Tone::Busy), (GOOD, Tone::Good)];
    let listed = lists.into_iter().find(|(entries, _)| is_listed(word, entries)).map(|(_, tone)| tone);
    listed.or_else(|| word.strip_prefix("un").is_some_and(|rest| is_listed(rest, GOOD)).then_some(Tone::Lacking))
}

fn word_tone(word: &str) -> Option<Tone> {
    const NOUNS: &str = "binding warning string monitoring logging networking setting existing routing mapping tracing \
        ring. nothing everything during billing staging";
    listed_tone(word).or_else(|| (word.ends_with("ing") && !is_listed(word, NOUNS)).then_some(Tone::Busy))
}

/// The least reassuring thing that a phase, a reason or a type says.
pub fn tone(text: &str) -> Option<Tone> {
    let words = split(text);
    let mut worst = None;
    let mut is_negated = false;
    for word in words.iter().map(String::as_str) {
        is_negated |= NEGATIONS.contains(&word);
        let said = match (word_tone(word), is_negated) {
            (tone, false) => tone,
            _ if is_listed(word, NEEDS) => Some(Tone::Bad),
            (Some(Tone::Bad), true) => Some(Tone::Good),
            (Some(Tone::Good), true) => Some(Tone::Lacking),
            (Some(Tone::Busy) | None, true) if word.ends_with("ed") => Some(Tone::Lacking),
            (Some(_), true) => None,
            // A negation reaches as far as the first word that says something.
            (None, true) => continue,
        };
        worst = worst.max(said);
        is_negated = false;
    }
    if let [.., task, state] = &words[..]
        && is_listed(task, TASKS)
        && is_listed(state, "running. scheduled.")
    {
        return worst.max(Some(Tone::Busy));
    }
    // `RunningMigrations` names work in progress.
    if matches!(&words[..], [verb, work] if verb == "running" && word_tone(work).is_none() && !work.ends_with("ly")) {
        return Some(Tone::Busy);
    }
    // `ProcessingCompleted` and `NewReplicaSetAvailable` are over; `ScalingUp` and `WaitingForPodsReady` are not.
    if worst == Some(Tone::Busy) && ends_well(&words) { Some(Tone::Good) } else { worst }
}

/// Whether the last word is good, and no earlier word negates it or says that it is yet to come.
fn ends_well(words: &[String]) -> bool {
    let is_withheld = |word: &String| NEGATIONS.contains(&word.as_str()) || is_listed(word, "wait await pending to.");
    words.last().is_some_and(|word| word != "up" && listed_tone(word) == Some(Tone::Good))
        && !words.iter().any(is_withheld)
}

/// What the reason of a True condition says against it. Only a plain contradiction counts.
pub fn objection(reason: &str) -> Option<Tone> {
    let words = split(reason);
    match tone(reason)? {
        Tone::Good => None,
        Tone::Busy => words.iter().any(|word| is_listed(word, TRANSITIONS)).then_some(Tone::Busy),
        Tone::Lacking => {
            (!is_optional(reason) && !has(reason, &["unknown", "inactive", "no"])).then_some(Tone::Lacking)
        }
        // `NoHooksFound` says that there was nothing to do.
        Tone::Bad if words.first().is_some_and(|word| word == "no") && ends_in(reason, &["found"]) => None,
        tone => (!ends_well(&words) || has(reason, &["failed"])).then_some(tone),
    }
}

/// Whether a reason says that the feature is not asked for.
pub fn is_optional(reason: &str) -> bool {
    const WISHES: &[&str] = &[
        "configured",
        "enabled",
        "required",
        "needed",
        "requested",
        "applicable",
        "specified",
        "defined",
        "used",
        "present",
        "set",
    ];
    has(reason, &["disabled", "skipped", "unused", "idle", "optional"])
        || reason.starts_with("NoActive")
        || has(reason, NEGATIONS) && ends_in(reason, WISHES)
}

/// Whether a type says that a change is yet to be carried out, as `RestartRequired` and `DriftDetected` do.
pub fn is_due(name: &str) -> bool {
    const DEMANDS: &[&str] = &["requires", "required", "needs", "needed", "detected"];
    const CHANGES: &[&str] = &["update", "restart", "reboot", "change", "changes", "drift", "approval", "review"];
    has(name, DEMANDS) && has(name, CHANGES) && !has(name, NEGATIONS)
}

/// Whether a phase is named for the step that is being taken, as `CreateSnapshot` and `ScaleOut` are.
pub fn is_step(phase: &str) -> bool {
    const VERBS: &[&str] =
        &["create", "update", "upgrade", "scale", "copy", "upload", "download", "drain", "prepare", "finalize"];
    split(phase).first().is_some_and(|word| VERBS.contains(&word.as_str()))
}

/// What a value says if it is a word that can only be a state, whatever its field is called.
pub fn plain_state(word: &str) -> Option<Tone> {
    const STATES: &str = "failed. degraded. unhealthy. faulted. errored. broken.";
    let [word] = &split(word)[..] else { return None };
    let is_transition = is_listed(word, TRANSITIONS) && word.ends_with("ing") && word != "rolling";
    is_listed(word, STATES).then_some(Tone::Bad).or(is_transition.then_some(Tone::Busy))
}

/// Whether the message of a condition that is not met reports a failure. Prose is too loose for any finer reading.
pub fn tells_of_failure(message: &str) -> bool {
    const PLAIN: &[&str] = &["error", "failed", "invalid", "unable", "cannot"];
    const LIKELY: &[&str] =
        &["failure", "errors", "denied", "forbidden", "refused", "timedout", "backoff", "unexpectedly"];
    // A tally such as `2 pending, 0 failed` reports none.
    let clauses: Vec<_> = message.split(", ").filter(|clause| !clause.starts_with("0 ")).take(20).collect();
    let message = &clauses.join(", ");
    has(message, PLAIN) || has(message, LIKELY) && !has(message, &["waiting"])
}

/// Whether an error only asks for another try. Controllers return one to be called again, and report it as any other.
pub fn is_retry(reason: &str, message: &str) -> bool {
    const GENERIC: &[&str] = &["error", "reconcile", "temporary"];
    let is_not_ready = split(message).windows(2).any(|pair| pair[0] == "not" && pair[1] == "ready");
    split(reason).iter().all(|word| GENERIC.contains(&word.as_str()))
        && (is_not_ready || has(message, &["waiting", "yet"]))
        && tone(message) < Some(Tone::Bad)
}

/// A stricter `tells_of_failure`, for a message on its own: `failed to connect` counts, and `0 failed` does not.
pub fn is_complaint(message: &str) -> bool {
    let words = split(message);
    let is_terse =
        words.len() <= 5 && !message.contains(char::is_numeric) && !has(message, NEGATIONS) && !has(message, &["none"]);
    let is_code = |(head, _): (&str, &str)| !head.contains(' ') && objection(head) == Some(Tone::Bad);
    // Go wraps an error in clauses, any of which may be the one that complains.
    let mut clauses = message.split(": ").take(8).map(split);
    clauses.any(|it| it.first().is_some_and(|word| matches!(word.as_str(), "error" | "failed" | "invalid" | "cannot")))
        || message.split_once(": ").is_some_and(is_code)
        || message.contains(" error: ")
        || is_terse && words.last().is_some_and(|word| word == "error" || word == "failed")
        || words.windows(2).any(|pair| matches!((&*pair[0], &*pair[1]), ("failed" | "unable", "to") | ("could", "not")))
}
