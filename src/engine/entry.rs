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

    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + size_of_val(self.tags()) + self.value.weight()
    }
}
