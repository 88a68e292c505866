//! What this node knows of the invalidation log. This file learns; `judge` applies the knowledge
//! to entries. Neither does any I/O.

mod judge;
mod written;

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use parking_lot::RwLock;

pub(super) use self::judge::{Provenance, Standing};
use super::Consistency;
use super::backlog::Backlog;
#[cfg(test)]
use super::rig::{Mechanism, RIG};
use crate::clock::{Alignment, Moment};
use crate::stamp::{Epoch, Position, Stamp};
use crate::store::log::{Change, Cursor, NodeId, Page, Pulse};
use crate::tag::Tag;
use crate::window::Window;

/// How many tags each window holds. An entry last checked before it is checked in L2.
const WINDOW: usize = 16_384;

fn window<T: Copy + Ord + Default>() -> Window<T> {
    #[cfg(test)]
    if let Some(capacity) = RIG.get().window {
        return Window::new(capacity);
    }
    Window::new(WINDOW)
}

/// Counts what this node has learnt, from the log or from its own callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

/// How long knowledge lasts without contact.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trust {
    /// From a heartbeat that the node has caught up with.
    pub(super) heartbeat: Duration,
    /// From the start of one of its own loads.
    pub(super) own_load: Duration,
}

impl Trust {
    pub(super) fn of(consistency: Consistency) -> Self {
        match consistency {
            Consistency::Prompt => Self { heartbeat: Duration::from_secs(5), own_load: Duration::from_secs(5) },
            Consistency::Confirmed => Self { heartbeat: Duration::from_secs(1), own_load: Duration::ZERO },
        }
    }
}

/// What the node knew when a read or a load began.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub(super) at: Moment,
    pub(super) stamp: Stamp,
    tick: Tick,
    trusted: bool,
}

/// A heartbeat that showed records which the node had yet to read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lag {
    sent: Moment,
    head: Stamp,
    cursor: Cursor,
}

/// The backlog at one tick.
pub(super) struct Unsent {
    pub(super) tick: Tick,
    pub(super) marks: Vec<Tag>,
    pub(super) evictions: Vec<Tag>,
}

pub(super) struct Ledger {
    node: NodeId,
    pub(super) trust: Trust,
    /// Changes only under the write lock.
    tick: AtomicU64,
    /// When the latest heartbeat that the node has caught up with was sent.
    confirmed: AtomicI64,
    state: RwLock<State>,
}

struct State {
    /// The furthest place known to be committed.
    known: Stamp,
    /// Every record up to here is in the windows, or below their floors.
    applied: Position,
    cursor: Cursor,
    lag: Option<Lag>,
    alignment: Option<Alignment>,
    marks: Window<Position>,
    evictions: Window<Tick>,
    unsent_marks: Backlog,
    unsent_evictions: Backlog,
    /// When the backlog was last handed out.
    #[cfg(test)]
    offered: Tick,
}

impl Ledger {
    pub(super) fn new(node: NodeId, trust: Trust) -> Self {
        let state = State {
            known: Stamp::default(),
            applied: Position(0),
            cursor: Cursor::default(),
            lag: None,
            alignment: None,
            marks: window(),
            evictions: window(),
            unsent_marks: Backlog::default(),
            unsent_evictions: Backlog::default(),
            #[cfg(test)]
            offered: Tick::default(),
        };
        Self { node, trust, tick: 1.into(), confirmed: Moment::DISTANT_PAST.0.into(), state: state.into() }
    }

    #[inline]
    fn tick(&self) -> Tick {
        Tick(self.tick.load(Acquire))
    }

    fn advance(&self, _locked: &mut State) -> Tick {
        Tick(self.tick.fetch_add(1, Release) + 1)
    }

    #[inline]
    pub(super) fn confirmed(&self) -> Moment {
        Moment(self.confirmed.load(Acquire))
    }

    /// Whether the node has recently been level with the log.
    #[inline]
    pub(super) fn is_trusted(&self, now: Moment) -> bool {
        #[cfg(test)]
        if Mechanism::TrustLimit.is_out() {
            return self.confirmed() > Moment::DISTANT_PAST;
        }
        now < self.confirmed() + self.trust.heartbeat
    }

    pub(super) fn ticket(&self, now: Moment) -> Ticket {
        let state = self.state.read();
        Ticket { at: now, stamp: state.known, tick: self.tick(), trusted: self.is_trusted(now) }
    }

    pub(super) fn alignment(&self) -> Option<Alignment> {
        self.state.read().alignment
    }

    /// The furthest place known, and the position up to which everything is applied.
    pub(super) fn place(&self) -> (Stamp, Position) {
        let state = self.state.read();
        (state.known, state.applied)
    }

    /// Where to read on from, and what that read must reach.
    pub(super) fn bookmark(&self) -> (Cursor, Option<Lag>) {
        let state = self.state.read();
        (state.cursor, state.lag)
    }

    pub(super) fn unsent(&self) -> usize {
        let state = self.state.read();
        state.unsent_marks.len() + state.unsent_evictions.len()
    }

    pub(super) fn backlog(&self) -> Unsent {
        #[cfg(test)]
        if Mechanism::Replay.is_out() {
            let state = &mut *self.state.write();
            state.unsent_marks.settle(&state.unsent_marks.tags(), std::mem::replace(&mut state.offered, self.tick()));
        }
        let state = self.state.read();
        Unsent { tick: self.tick(), marks: state.unsent_marks.tags(), evictions: state.unsent_evictions.tags() }
    }

    /// Invalidates `tags` here at once, and queues them for the log.
    pub(super) fn mark(&self, tags: &[Tag]) -> Tick {
        let mut state = self.state.write();
        let tick = self.advance(&mut state);
        tags.iter().for_each(|tag| state.unsent_marks.add(*tag, tick));
        tick
    }

    /// Drops this node's L1 copies with `tag`.
    pub(super) fn evict(&self, tag: Tag) {
        let mut state = self.state.write();
        let tick = self.advance(&mut state);
        state.evictions.touch(tag, tick);
    }

    /// Takes in the answer to an append of `change`, which came from the backlog at `tick`.
    /// Returns whether it ended an epoch.
    pub(super) fn appended(&self, change: &Change, tick: Tick, pulse: &Pulse, alignment: Alignment) -> bool {
        let state = &mut *self.state.write();
        let (head, previous) = (pulse.head, state.known.epoch);
        if head.epoch != previous {
            state.known = head;
            state.applied = Position(0);
            state.lag = None;
            state.marks = window();
            state.cursor = pulse.cursor;
            self.skip_to(state, head.position);
        }
        state.known.position = state.known.position.max(head.position);
        state.alignment = Some(alignment);
        if !change.is_empty() {
            self.apply(state, change, head.position);
            state.unsent_marks.settle(&change.marks, tick);
            state.unsent_evictions.settle(&change.evictions, tick);
        }
        let lag = Lag { sent: alignment.sent, head, cursor: pulse.cursor };
        // An earlier lag stays: on a busy log, the latest one is never caught up with.
        if state.applied >= head.position || state.lag.is_none() {
            state.lag = Some(lag);
        }
        self.confirm(state);
        previous != Epoch::NONE && previous != head.epoch
    }

    /// Takes in a page that was read from the bookmark `from`. Returns the number of tags in it
    /// that other nodes wrote.
    pub(super) fn tailed(&self, from: (Cursor, Option<Lag>), page: &Page) -> usize {
        let state = &mut *self.state.write();
        let mut received = 0;
        for record in &page.records {
            if record.at.epoch != state.known.epoch || record.at.position <= state.applied {
                continue;
            }
            if record.at.position != state.applied.next() {
                self.skip_to(state, Position(record.at.position.0 - 1));
            }
            self.apply(state, &record.change, record.at.position);
            received += if record.change.author == self.node { 0 } else { record.change.len() };
        }
        if state.cursor == from.0 {
            state.cursor = page.next;
            // The stream ends before a record that a heartbeat had already seen: it was lost.
            if let Some(lag) = from.1.filter(|lag| page.next == from.0 && lag.head.epoch == state.known.epoch)
                && lag.head.position > state.applied
            {
                self.skip_to(state, lag.head.position);
                state.cursor = lag.cursor;
            }
        }
        self.confirm(state);
        received
    }

    fn apply(&self, state: &mut State, change: &Change, position: Position) {
        let tick = self.advance(state);
        change.marks.iter().for_each(|tag| state.marks.touch(*tag, position));
        if change.author != self.node {
            change.evictions.iter().for_each(|tag| state.evictions.touch(*tag, tick));
        }
        state.known.position = state.known.position.max(position);
        if position == state.applied.next() {
            state.applied = position;
        }
    }

    /// Gives up on the records up to `position`: whatever they could have touched is in doubt.
    fn skip_to(&self, state: &mut State, position: Position) {
        #[cfg(test)]
        if Mechanism::GapCheck.is_out() && state.applied > Position(0) {
            state.applied = position;
            return;
        }
        let tick = self.advance(state);
        state.evictions.raise_floor(tick);
        state.marks.raise_floor(position);
        state.applied = position;
    }

    fn confirm(&self, state: &mut State) {
        if let Some(lag) = state.lag.take_if(|lag| lag.head.position <= state.applied) {
            self.confirmed.fetch_max(lag.sent.0, Release);
        }
    }
}
