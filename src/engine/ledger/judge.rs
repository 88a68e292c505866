//! The one rule of validity, for L1, L2 and waiters alike: an entry stands while its epoch is
//! current and none of its tags has a mark after its stamp.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::{Ledger, State, Tick, Ticket};
use crate::clock::Moment;
use crate::stamp::{Position, Stamp};
use crate::store::log::Marks;
use crate::tag::{Tag, with_all};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Standing {
    Valid,
    /// Softly invalidated: usable only as a stale entry.
    Soft,
    /// Older than this node's window. Only the marks in L2 can tell.
    Unknown,
    Invalid,
}

impl Standing {
    pub(in crate::engine) fn is_usable(self) -> bool {
        matches!(self, Self::Valid | Self::Soft)
    }
}

/// Where an entry in memory came from, and how far it has been checked.
pub(in crate::engine) struct Provenance {
    stamp: Option<Stamp>,
    tags: Box<[Tag]>,
    /// The tick before the load or the L2 read began.
    since: Tick,
    /// When the load began, if this node made it.
    loaded: Option<Moment>,
    /// The last tick at which it was found valid, so that a hit usually costs one comparison.
    valid_at: AtomicU64,
    /// No mark up to this position invalidates it.
    verified: AtomicU64,
    softened: AtomicBool,
}

impl Provenance {
    /// For what this node loaded after taking `ticket`.
    pub(in crate::engine) fn loaded(ticket: &Ticket, tags: Vec<Tag>) -> Self {
        Self { loaded: Some(ticket.at), ..Self::fetched(ticket, Some(ticket.stamp), tags) }
    }

    /// For what this node read from L2 after taking `ticket`.
    pub(in crate::engine) fn fetched(ticket: &Ticket, stamp: Option<Stamp>, tags: Vec<Tag>) -> Self {
        Self {
            stamp,
            tags: tags.into(),
            since: ticket.tick,
            loaded: None,
            valid_at: AtomicU64::new(0),
            verified: stamp.map_or(0, |stamp| stamp.position.0).into(),
            softened: AtomicBool::new(false),
        }
    }

    pub(in crate::engine) fn stamp(&self) -> Option<Stamp> {
        self.stamp
    }

    /// Whether this node began to load it after taking `ticket`.
    pub(in crate::engine) fn is_loaded_after(&self, ticket: &Ticket) -> bool {
        self.loaded.is_some_and(|began| began > ticket.at)
    }

    pub(in crate::engine) fn tags(&self) -> &[Tag] {
        &self.tags
    }

    /// The tags whose marks [`Ledger::verify`] needs: each one, then its soft form.
    pub(in crate::engine) fn tags_to_verify(&self) -> Vec<Tag> {
        with_all(&self.tags).flat_map(|tag| [tag, tag.soft()]).collect()
    }
}

impl State {
    fn judge_by_marks(&self, entry: &Provenance) -> Standing {
        let Some(stamp) = entry.stamp else { return Standing::Valid };
        #[cfg(test)]
        let stamp = crate::engine::rig::forged(stamp, self.known);
        // Until an invalidation has its position, nothing from L2 can be shown to be later.
        let is_marked = |tag| {
            self.marks.latest(tag) > stamp.position
                || self.unsent_marks.since(tag).is_some_and(|tick| entry.loaded.is_none() || tick > entry.since)
        };
        if stamp.epoch != self.known.epoch || with_all(&entry.tags).any(is_marked) {
            return Standing::Invalid;
        }
        if Position(entry.verified.load(Acquire)) < self.marks.floor() {
            return Standing::Unknown;
        }
        if with_all(&entry.tags).map(Tag::soft).any(is_marked) {
            entry.softened.store(true, Relaxed);
        }
        entry.verified.fetch_max(self.applied.0, Release);
        if entry.softened.load(Relaxed) { Standing::Soft } else { Standing::Valid }
    }

    fn is_evicted(&self, entry: &Provenance) -> bool {
        let checked = entry.since.max(Tick(entry.valid_at.load(Relaxed)));
        checked < self.evictions.floor() || with_all(&entry.tags).any(|tag| self.evictions.latest(tag) > checked)
    }
}

impl Ledger {
    /// The standing of a copy that has been held in memory.
    #[inline]
    pub(in crate::engine) fn judge_copy(&self, entry: &Provenance, now: Moment) -> Standing {
        if !self.is_trusted(now) && !self.is_recent_load(entry, now) {
            return Standing::Unknown;
        }
        if entry.valid_at.load(Relaxed) == self.tick().0 {
            return Standing::Valid;
        }
        self.judge_copy_again(entry)
    }

    fn judge_copy_again(&self, entry: &Provenance) -> Standing {
        let state = self.state.read();
        let standing = if state.is_evicted(entry) { Standing::Invalid } else { state.judge_by_marks(entry) };
        if standing == Standing::Valid {
            entry.valid_at.store(self.tick().0, Relaxed);
        }
        standing
    }

    fn is_recent_load(&self, entry: &Provenance, now: Moment) -> bool {
        entry.loaded.is_some_and(|began| now < began + self.trust.own_load)
    }

    /// The standing of an entry in L2, as far as this node knows.
    pub(in crate::engine) fn judge(&self, entry: &Provenance) -> Standing {
        self.state.read().judge_by_marks(entry)
    }

    /// The standing of an entry in L2, given the marks of [`Provenance::tags_to_verify`].
    pub(in crate::engine) fn verify(&self, entry: &Provenance, marks: &Marks) -> Standing {
        let Some(stamp) = entry.stamp else { return Standing::Valid };
        let is_later = |mark: &Position| *mark > stamp.position;
        if marks.head.epoch != stamp.epoch || is_later(&marks.floor) || marks.latest.iter().step_by(2).any(is_later) {
            // The load that follows must not be stamped before the mark that this node just saw.
            let mut state = self.state.write();
            if state.known.epoch == marks.head.epoch {
                state.known.position = state.known.position.max(marks.head.position);
            }
            return Standing::Invalid;
        }
        entry.softened.fetch_or(marks.latest.iter().any(is_later), Relaxed);
        entry.verified.fetch_max(marks.head.position.0, Release);
        self.judge(entry)
    }

    /// The standing of a flight's entry for a waiter who arrived at `arrival`.
    ///
    /// If the entry is as new as anything that the waiter could have known of, later invalidations
    /// do not count. So a key that is invalidated faster than it loads still serves everyone within
    /// two loads.
    pub(in crate::engine) fn judge_for_waiter(&self, entry: &Provenance, arrival: &Ticket, now: Moment) -> Standing {
        if entry.since < arrival.tick || !(arrival.trusted || self.is_recent_load(entry, arrival.at)) {
            self.judge_copy(entry, now)
        } else if entry.loaded.is_none() && entry.softened.load(Relaxed) {
            Standing::Soft
        } else {
            Standing::Valid
        }
    }

    /// Whether whatever began at `ticket` and will carry `tags` is already known to be useless.
    pub(in crate::engine) fn is_doomed(&self, ticket: &Ticket, tags: &[Tag]) -> bool {
        ticket.tick != self.tick()
            && self.judge_copy_again(&Provenance::loaded(ticket, tags.to_vec())) == Standing::Invalid
    }
}
