//! What happened in a run, as its clients and its origin saw it. Nothing here comes from inside
//! the cache.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

/// A point in the run. No two are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct At {
    pub(super) step: u64,
    pub(super) time: Duration,
}

/// One life of a node. A restart makes another.
pub(super) type NodeId = usize;

/// What a read asks for. Item 0 is the parent of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub(super) item: u8,
    pub(super) query: u8,
    pub(super) language: u8,
}

/// One call to the origin.
#[derive(Clone, Debug)]
pub(super) struct Load {
    pub(super) target: Target,
    /// The read whose request the origin received.
    pub(super) reader: usize,
    pub(super) began: At,
    pub(super) ended: Option<At>,
    pub(super) version: u32,
    /// One bit for each.
    pub(super) tags: u8,
    /// False for an error, or a response that forbids it.
    pub(super) may_be_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    All,
    Tag(u8),
    Path(u8),
    Url { item: u8, query: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strength {
    Hard,
    Soft,
}

#[derive(Clone, Debug)]
pub(super) struct Invalidation {
    pub(super) node: NodeId,
    pub(super) scopes: Vec<Scope>,
    pub(super) strength: Strength,
    pub(super) called: At,
    /// When it returned, unless it was pending or was cancelled.
    pub(super) applied: Option<At>,
    /// The same, or when its node first had nothing pending.
    pub(super) delivered: Option<At>,
}

/// `X-Cache`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    L1,
    L2,
    Collapsed,
    Stale,
    Origin,
}

impl Label {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::L1 => "L1 hits",
            Self::L2 => "L2 hits",
            Self::Collapsed => "collapsed",
            Self::Stale => "stale",
            Self::Origin => "misses",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub(super) load: usize,
    pub(super) label: Label,
    /// The version in the body, if there is a body.
    pub(super) version: Option<u32>,
}

#[derive(Clone, Debug)]
pub(super) struct Read {
    pub(super) node: NodeId,
    pub(super) target: Target,
    pub(super) skips_l1: bool,
    pub(super) arrived: At,
    /// `None` if it was cancelled, or its own handler panicked.
    pub(super) answer: Option<Answer>,
}

/// A time in which a node, or every node, may have been unable to follow the log.
#[derive(Clone, Debug)]
pub(super) struct Disturbance {
    pub(super) node: Option<NodeId>,
    pub(super) during: Range<Duration>,
}

#[derive(Debug)]
pub(super) struct History {
    start: Instant,
    steps: u64,
    pub(super) loads: Vec<Load>,
    /// In the order of their calls.
    pub(super) invalidations: Vec<Invalidation>,
    pub(super) reads: Vec<Read>,
    pub(super) disturbances: Vec<Disturbance>,
    /// The invalidations that are not known to be in the log.
    undelivered: Vec<usize>,
}

impl History {
    pub(super) fn new() -> Self {
        let (loads, invalidations, reads, disturbances, undelivered) = Default::default();
        Self { start: Instant::now(), steps: 0, loads, invalidations, reads, disturbances, undelivered }
    }

    pub(super) fn now(&mut self) -> At {
        self.steps += 1;
        At { step: self.steps, time: self.start.elapsed() }
    }

    pub(super) fn read(&mut self, node: NodeId, target: Target, skips_l1: bool) -> usize {
        let arrived = self.now();
        self.reads.push(Read { node, target, skips_l1, arrived, answer: None });
        self.reads.len() - 1
    }

    pub(super) fn invalidation(&mut self, node: NodeId, scopes: Vec<Scope>, strength: Strength) -> usize {
        let called = self.now();
        self.undelivered.push(self.invalidations.len());
        self.invalidations.push(Invalidation { node, scopes, strength, called, applied: None, delivered: None });
        self.invalidations.len() - 1
    }

    pub(super) fn applied(&mut self, index: usize) {
        let now = self.now();
        self.undelivered.retain(|other| *other != index);
        self.invalidations[index].applied = Some(now);
        self.invalidations[index].delivered.get_or_insert(now);
    }

    /// Takes `node` at its word, if it has invalidations to deliver and says that none is pending.
    pub(super) fn ask_about_pending(&mut self, node: NodeId, pending: impl FnOnce() -> u64) {
        if self.undelivered.iter().any(|index| self.invalidations[*index].node == node) && pending() == 0 {
            let now = self.now();
            self.undelivered.retain(|index| {
                let invalidation = &mut self.invalidations[*index];
                if invalidation.node == node {
                    invalidation.delivered = Some(now);
                }
                invalidation.node != node
            });
        }
    }

    pub(super) fn disturb(&mut self, node: Option<NodeId>, span: Duration) {
        let now = self.now().time;
        self.disturbances.push(Disturbance { node, during: now..now.saturating_add(span) });
    }
}
