//! What each request does to a ledger's controls, and what the person is told. Pure.

use super::request::{Done, Request, reason};
use super::rollback;
use crate::model::gate::Approval;
use crate::model::ledger::{ActionRecord, LedgerRoot, Pin, Suspension};
use crate::model::release::Promotion;
use crate::model::revision::{self, short};
use crate::model::units::moment;
use crate::model::{Code, SyncError, Time};
use crate::plan::history;
use crate::plan::permission::WriteBlock;

/// How much of a reason the list of actions repeats.
const MAX_DETAIL: usize = 200;

pub struct Actor<'a> {
    /// As the cluster or the issuer knows them.
    pub user: String,
    /// Writes `espalier VERB` for this Sync with these flags, as the actor would have to type it.
    pub command: &'a (dyn Fn(&str, &[&str]) -> String + Sync),
}

struct Decision<'a> {
    root: &'a mut LedgerRoot,
    actor: &'a Actor<'a>,
    now: Time,
    /// For the list of actions.
    detail: String,
}

/// Edits the controls of `root`, and records who has. After an error, `root` must be dropped.
pub fn decide(request: &Request, root: &mut LedgerRoot, actor: &Actor<'_>, now: Time) -> Result<Done, SyncError> {
    let before = root.controls.clone();
    let mut decision = Decision { root, actor, now, detail: String::new() };
    let (action, done) = match request {
        Request::Reconcile { upgrade } => ("reconcile", decision.reconcile(*upgrade)),
        Request::Suspend { reason, length } => ("suspend", decision.suspend(reason, length.map(|it| now + it.0))),
        Request::Resume {} => ("resume", Ok(decision.resume())),
        Request::Rollback { to } => ("rollback", decision.roll_back(to.as_deref())),
        Request::Unpin {} => ("unpin", Ok(decision.unpin())),
        Request::Promote { revision, skip_gates, reason } => {
            ("promote", decision.promote(revision.as_deref(), *skip_gates, reason))
        }
        Request::Approve { serial } => ("approve", decision.approve(*serial)),
    };
    let detail = decision.detail.chars().take(MAX_DETAIL).collect();
    if root.controls != before {
        root.controls.record(ActionRecord { at: now, by: actor.user.clone(), action: action.into(), detail });
    }
    done
}

fn said(message: impl Into<String>) -> Done {
    Done { message: message.into(), ..Done::default() }
}

fn refused(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Refused, message)
}

fn invalid(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Config, message)
}

impl Decision<'_> {
    fn command(&self, verb: &str, flags: &[&str]) -> String {
        (self.actor.command)(verb, flags)
    }

    /// Why no pass would act on a pin or a promotion, and what to do. A closed window is no reason.
    fn stop(&self) -> Option<String> {
        Some(match WriteBlock::by_hand(self.root.settings.suspend, Some(&self.root.controls), self.now)? {
            WriteBlock::Suspended(pause) => {
                format!("is suspended by {}, so run `{}` first", pause.by, self.command("resume", &[]))
            }
            WriteBlock::SuspendField => "is suspended by its `suspend` field, so set that to false first".into(),
            _ => "is being deleted".into(),
        })
    }

    fn is_closed(&self) -> bool {
        WriteBlock::by_window(&self.root.settings.windows, self.now).is_some()
    }

    fn reconcile(&mut self, upgrade: bool) -> Result<Done, SyncError> {
        let root = &mut *self.root;
        if upgrade && root.charts.is_empty() {
            return Err(invalid(format!("{} has released no chart, so there is nothing to upgrade", root.owner)));
        }
        self.detail = if upgrade { "with an upgrade of its charts" } else { "" }.into();
        root.controls.requested_by = Some(self.actor.user.clone());
        root.controls.upgrades = root.controls.upgrades.saturating_add(upgrade.into());
        root.controls.reconcile = root.controls.reconcile.max(root.reconciled).saturating_add(1);
        let obstacle = match WriteBlock::recorded(root, self.now) {
            None => return Ok(Done { pass: Some(root.controls.reconcile), ..said("a pass is requested") }),
            Some(WriteBlock::Deleting) => "it is being deleted".into(),
            Some(WriteBlock::SuspendField) => "it is suspended by its `suspend` field".into(),
            Some(WriteBlock::Suspended(Suspension { by, reason, until, .. })) => {
                let until = until.map(|until| format!(", until {}", moment(until))).unwrap_or_default();
                format!("it is suspended by {by}{until}{}{reason}", if reason.is_empty() { "" } else { ": " })
            }
            Some(window) => window.explain(""),
        };
        Ok(said(format!("a pass is requested, but cannot run yet: {obstacle}")))
    }

    fn suspend(&mut self, why: &str, until: Option<Time>) -> Result<Done, SyncError> {
        self.detail = reason(why).map_err(invalid)?;
        let earlier =
            self.root.controls.pause_at(self.now).map(|it| format!("; this replaces the suspension by {}", it.by));
        self.root.controls.pause =
            Some(Suspension { by: self.actor.user.clone(), reason: why.into(), since: self.now, until });
        let end = until.map_or_else(|| format!("`{}`", self.command("resume", &[])), moment);
        Ok(said(format!("suspended until {end}{}", earlier.unwrap_or_default())))
    }

    fn resume(&mut self) -> Done {
        let controls = &mut self.root.controls;
        said(match controls.pause.take().is_some() | std::mem::take(&mut controls.retiring) {
            true => "resumed",
            false => "not suspended by `espalier suspend`; if its spec has `suspend: true`, remove that",
        })
    }

    fn roll_back(&mut self, to: Option<&str>) -> Result<Done, SyncError> {
        if let Some(stop) = self.stop() {
            return Err(refused(format!("{} {stop}; nothing was pinned", self.root.owner)));
        }
        let advised =
            |it: SyncError| SyncError { message: format!("{it}; see `{}`", self.command("history", &[])), ..it };
        let target = rollback::choose(self.root, to).map_err(advised)?;
        target.iter().try_for_each(|release| rollback::refuse_if_futile(self.root, release))?;
        let facts = rollback::facts(self.root, target);
        let revision = target.map(|release| &*release.revision.id).or(to).unwrap_or_default().into();
        let pin = Pin { revision, release: target.map(|it| it.number), by: self.actor.user.clone(), since: self.now };
        let unchecked = if target.is_none() { ", if the source has that commit" } else { "" };
        let window = if self.is_closed() { ", though its window is closed" } else { "" };
        let label = pin.label();
        let clear = self.command("rollback", &["--clear"]);
        self.detail = format!("to {label}");
        self.root.controls.pin = Some(pin);
        Ok(Done {
            facts,
            ..said(format!("pinned to {label} from the next pass on{unchecked}{window}, until `{clear}`"))
        })
    }

    fn unpin(&mut self) -> Done {
        let was = self.root.controls.pin.take().map(|pin| format!("no longer pinned to {}", pin.label()));
        let next = match history::fallback(self.root).filter(|_| self.root.settings.rollback_on_failure) {
            Some(fallback) => format!(
                "rollbackOnFailure keeps {} out until its manifests change, or until `{}`",
                short(&fallback.failed),
                self.command("reconcile", &[])
            ),
            None if was.is_none() => return said("not pinned"),
            None if self.stop().is_some() => "it follows the source once it is resumed".into(),
            None if self.is_closed() => "it follows the source once its window opens".into(),
            None => "the next pass follows the source".into(),
        };
        said(format!("{}; {next}", was.as_deref().unwrap_or("not pinned")))
    }

    fn promote(&mut self, expected: Option<&str>, skips_gates: bool, why: &str) -> Result<Done, SyncError> {
        let reason = reason(why).map_err(invalid)?;
        if skips_gates && reason.trim().is_empty() {
            return Err(invalid("give a reason for skipping the gates"));
        }
        if let Some(stop) = self.stop() {
            return Err(refused(format!("it {stop}")));
        }
        if let Some(pin) = &self.root.controls.pin {
            return Err(refused(format!("it is pinned to {}, until `espalier rollback --clear`", pin.label())));
        }
        let waiting =
            self.root.gate.waiting.as_ref().ok_or_else(|| refused("its last pass found nothing that waits"))?;
        let ticket = if skips_gates { &waiting.newest } else { &waiting.proved };
        let ticket = ticket.clone().ok_or_else(|| refused(&waiting.message))?;
        let commit = short(&ticket.revision).to_owned();
        if let Some(expected) = expected.filter(|expected| !revision::is_named(&ticket.revision, expected)) {
            return Err(refused(format!("it is {commit} that waits, and not {expected}")));
        }
        self.detail = if skips_gates { format!("{commit}, past the gates: {reason}") } else { commit.clone() };
        let promotion = Promotion { by: self.actor.user.clone(), at: self.now, skips_gates, reason };
        self.root.controls.promotion = Some(Approval { ticket, after: self.root.newest_release(), promotion });
        let how = if skips_gates { "may skip its gates" } else { "is approved" };
        Ok(said(format!("{commit} {how}; the next pass rolls it out")))
    }

    fn approve(&mut self, shown: u64) -> Result<Done, SyncError> {
        if self.root.serial < shown {
            let owner = &self.root.owner;
            let status = self.command("status", &[]);
            return Err(refused(format!(
                "the ledger of {owner} was replaced, so nothing was approved; see `{status}`"
            )));
        }
        let at = self.root.attempt.as_ref().map(|it| format!(" at {}", short(&it.revision.id)));
        self.detail = format!("the deletions held{}", at.unwrap_or_default());
        let controls = &mut self.root.controls;
        controls.approved_through = controls.approved_through.max(shown);
        controls.approved_by = Some(self.actor.user.clone());
        Ok(said("the deletions that were held are approved"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Owner;
    use crate::model::ledger::Ledger;

    fn ask(root: &mut LedgerRoot, user: &str, request: &Request) -> Result<Done, SyncError> {
        decide(request, root, &Actor { user: user.into(), command: &|verb, _| verb.into() }, Time::default())
    }

    fn suspend(reason: &str) -> Request {
        Request::Suspend { reason: reason.into(), length: None }
    }

    #[test]
    fn only_what_changes_the_controls_is_recorded_and_the_list_is_bounded() {
        let root = &mut Ledger::empty(&Owner::sync("ops", "shop")).root;
        for (user, request) in [("a", Request::Resume {}), ("b", suspend("why")), ("c", Request::Resume {})] {
            ask(root, user, &request).unwrap();
        }
        let recorded: Vec<_> = root.controls.actions.iter().map(|it| [&*it.by, &it.action, &it.detail]).collect();
        assert_eq!(recorded, [["b", "suspend", "why"], ["c", "resume", ""]]);
        (0..50).for_each(|_| _ = ask(root, "d", &Request::Reconcile { upgrade: false }));
        assert_eq!((root.controls.actions.len(), root.controls.reconcile), (20, 50));
        assert_eq!(ask(root, "e", &suspend(&"x".repeat(1001))).unwrap_err().code, Code::Config);
    }

    #[test]
    fn a_basis_changes_only_with_what_the_request_depends_on() {
        let root = &mut Ledger::empty(&Owner::sync("ops", "shop")).root;
        let requests = [suspend(""), Request::Resume {}, Request::Rollback { to: None }];
        let mut changed_by = |change: &dyn Fn(&mut LedgerRoot)| {
            let before = root.clone();
            change(root);
            requests.each_ref().map(|it| it.basis(root) != it.basis(&before))
        };
        assert_eq!(changed_by(&|root| root.serial += 1), [false; 3]);
        assert_eq!(changed_by(&|root| _ = ask(root, "a", &suspend(""))), [true, true, false]);
        let release = crate::model::release::Release { number: 1, ..Default::default() };
        assert_eq!(changed_by(&|root| root.history.push(release.clone())), [false, true, true]);
    }
}
