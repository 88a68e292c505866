//! An entry in memory.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::ledger::Provenance;
use crate::clock::Moment;
use crate::envelope::Revision;
use crate::life::Life;
use crate::stamp::Stamp;
use crate::tag::Tag;

/// A node that dies between a write in place and its record in the log leaves other nodes' copies
/// standing. This bounds that for the application's own values, which may have no end.
const LONGEST_OWN_COPY: Duration = Duration::from_secs(60);

/// A decoded value, ready to serve.
pub(crate) trait Payload: Send + Sync + 'static {
    /// The bytes that it holds on the heap.
    fn weight(&self) -> usize;

    /// Who may have it, when it comes from L2.
    fn reach(&self) -> Reach {
        Reach::L1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Only the reader who asked, since it changes without an eviction.
    Reader,
    /// Those who wait for the same lookup.
    Waiters,
    L1,
}

/// An [`Entry`] of any payload.
pub(super) type AnyEntry = Arc<dyn Any + Send + Sync>;

pub(crate) struct Entry<V> {
    pub(crate) value: V,
    pub(crate) life: Life,
    pub(super) born: Moment,
    pub(super) revision: Revision,
    pub(super) provenance: Provenance,
}

impl<V: Payload> Entry<V> {
    #[inline]
    pub(crate) fn age(&self, now: Moment) -> Duration {
        now - self.born
    }

    pub(crate) fn tags(&self) -> &[Tag] {
        self.provenance.tags()
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        self.provenance.stamp()
    }

    /// When a copy that is taken `now` must be read from L2 again.
    pub(super) fn copy_ends(&self, now: Moment) -> Moment {
        let end = self.born + self.life.kept;
        if self.stamp().is_some() { end } else { end.min(now + LONGEST_OWN_COPY) }
    }

    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + size_of_val(self.tags()) + self.value.weight()
    }
}
