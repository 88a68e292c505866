//! What the ledger learns from this node's own writes in place.

use super::{Ledger, Ticket};
use crate::tag::{Tag, with_all};

impl Ticket {
    /// This ticket, for something that also depends on what was seen at `earlier`.
    pub(in crate::engine) fn reaching_back_to(self, earlier: &Self) -> Self {
        Self { tick: self.tick.min(earlier.tick), ..self }
    }
}

impl Ledger {
    /// Drops this node's L1 copies with the first of `tags`, and queues the same for the other nodes.
    ///
    /// Returns a ticket for a copy of what was written, unless something with one of `tags` has been
    /// evicted since `began`: that may have been a later write.
    pub(in crate::engine) fn written(&self, tags: &[Tag], began: &Ticket) -> Option<Ticket> {
        let state = &mut *self.state.write();
        let is_latest = state.evictions.floor() <= began.tick
            && with_all(tags).all(|tag| state.evictions.latest(tag) <= began.tick);
        let (tag, tick) = (*tags.first()?, self.advance(state));
        state.evictions.touch(tag, tick);
        state.unsent_evictions.add(tag, tick);
        is_latest.then_some(Ticket { tick, ..*began })
    }
}
