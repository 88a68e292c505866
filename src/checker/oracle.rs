//! The guarantees, as rules about a history. The numbers are those of `docs/guarantees.md`, and
//! none is taken from the code under test.

use std::time::Duration;

use super::history::{Answer, History, Invalidation, Label, Load, Read, Scope, Strength};
use super::plan::{Plan, Stage, ms};
use crate::Consistency;

/// G4: how long a node that is cut off may go on.
const CUT_OFF: Duration = ms(5000);
/// G6: how long after a fault service is back.
pub(super) const RECOVERY: Duration = ms(2000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// G1: a response goes only to requests that it was made for.
    Recipient,
    /// G3, G4, G7: a node sees its own invalidations at once.
    OwnNode,
    /// G4: so does a read that skips L1, once the call has returned.
    SkippingL1,
    /// G4: so does a node in contact, within the time that the record takes to reach it.
    Propagation,
    /// G4, G5, G7: so does every node, five seconds after the log has it.
    CutOff,
    /// So does every node, once a confirmed invalidation has returned.
    Confirmed,
    /// G10.
    Lifetime,
    /// G2, G6, G9: requests end, service comes back, and nothing is left over.
    Liveness,
}

#[derive(Debug)]
pub(super) struct Violation {
    pub(super) rule: Rule,
    pub(super) evidence: String,
}

pub(super) fn check(plan: &Plan, history: &History) -> Result<(), Violation> {
    let oracle = Oracle { plan, history };
    let mut reads = history.reads.iter().enumerate();
    reads.try_for_each(|(index, read)| read.answer.iter().try_for_each(|answer| oracle.check(index, read, answer)))
}

struct Oracle<'a> {
    plan: &'a Plan,
    history: &'a History,
}

impl Oracle<'_> {
    fn check(&self, index: usize, read: &Read, answer: &Answer) -> Result<(), Violation> {
        let load = &self.history.loads[answer.load];
        let broken = |rule, more: &str| Err(Violation { rule, evidence: format!("{read:?}\n{load:?}\n{more}") });
        let is_whole = answer.version.is_none_or(|version| version == load.version);
        if load.target != read.target || !is_whole || !(load.may_be_shared || load.reader == index) {
            return broken(Rule::Recipient, "");
        }
        if load.ended.is_none_or(|ended| read.arrived.time >= ended.time + self.lifetime(answer.label)) {
            return broken(Rule::Lifetime, "");
        }
        let invalidations = &self.history.invalidations;
        let since_load = &invalidations[invalidations.partition_point(|other| other.called < load.began)..];
        for invalidation in since_load.iter().take_while(|other| other.called < read.arrived) {
            let is_excused = invalidation.strength == Strength::Soft && answer.label == Label::Stale;
            if !is_excused
                && invalidation.scopes.iter().any(|scope| covers(*scope, load))
                && let Some(rule) = self.binding(invalidation, read)
            {
                return broken(rule, &format!("{invalidation:?}"));
            }
        }
        Ok(())
    }

    fn lifetime(&self, label: Label) -> Duration {
        let Plan { ttl, stale, stage, .. } = self.plan;
        let window = stale.while_revalidate.max(stale.if_error);
        // In real time, the process can stand still between the end of a load and its commit.
        let slack = if *stage == Stage::Redis { ms(1000) } else { ms(0) };
        match label {
            Label::Stale if window.is_zero() => Duration::ZERO,
            Label::Stale => *ttl + window + slack,
            _ => *ttl + slack,
        }
    }

    /// The rule by which `read` must see an invalidation that was called before it arrived.
    fn binding(&self, invalidation: &Invalidation, read: &Read) -> Option<Rule> {
        if invalidation.node == read.node {
            return Some(Rule::OwnNode);
        }
        let has_returned = invalidation.applied.is_some_and(|applied| applied < read.arrived);
        let delivered = invalidation.delivered.filter(|delivered| *delivered < read.arrived)?.time;
        let waited = read.arrived.time - delivered;
        if read.skips_l1 {
            Some(Rule::SkippingL1)
        } else if has_returned && self.plan.promised == Consistency::Confirmed {
            Some(Rule::Confirmed)
        } else if waited >= CUT_OFF {
            Some(Rule::CutOff)
        } else {
            // At worst a page is on its way, the node asks again, and the answer comes.
            (waited > self.plan.latency * 3 && self.was_in_contact(read, delivered)).then_some(Rule::Propagation)
        }
    }

    fn was_in_contact(&self, read: &Read, since: Duration) -> bool {
        let mut disturbances = self.history.disturbances.iter();
        self.plan.stage == Stage::Simulated
            && !disturbances.any(|disturbance| {
                disturbance.node.is_none_or(|node| node == read.node)
                    && disturbance.during.start <= read.arrived.time
                    && since < disturbance.during.end.saturating_add(RECOVERY)
            })
    }
}

fn covers(scope: Scope, load: &Load) -> bool {
    match scope {
        Scope::All => true,
        Scope::Tag(tag) => load.tags & (1 << tag) != 0,
        Scope::Path(item) => load.target.item == item,
        Scope::Url { item, query } => (load.target.item, load.target.query) == (item, query),
    }
}
