//! Invalidation as its caller sees it. It applies here at once, and the heartbeat takes it to the
//! log, together with any others that are waiting.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::backlog::MAX_BACKLOG;
use super::heartbeat::Progress;
use super::ledger::Tick;
use super::{Consistency, Engine};
use crate::clock::Moment;
use crate::stamp::Stamp;
use crate::store::breaker::State;
use crate::tag::Tag;

/// How long after its unknown outcome a write might still commit.
const REPEAT_AFTER: Duration = Duration::from_secs(1);
/// Delivery takes several round trips behind a heartbeat or with many tags. An outage still costs
/// one timeout, because the first append that gets no answer opens the breaker.
const DELIVERY_TIMEOUTS: u32 = 10;
/// A confirmed invalidation asks this many times in a row who has applied it, then more slowly.
const EAGER_POLLS: u32 = 8;
const POLL_PAUSE: Duration = Duration::from_millis(5);

/// How far an invalidation has got. Either way, this node has applied it.
///
/// ```
/// use tower_tiered_cache::{Cache, Invalidation};
///
/// # #[tokio::main] async fn main() -> Result<(), tower_tiered_cache::BuildError> {
/// let cache = Cache::builder("shop").build()?;
/// assert_eq!(cache.invalidate_tag("products").await, Invalidation::Applied);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalidation {
    /// It is in the shared log.
    Applied,
    /// L2 did not answer. This node will deliver it before it reads from L2 again.
    Pending,
}

/// Tags to invalidate once more, in the order of when.
#[derive(Default)]
pub(super) struct Repeats(Mutex<VecDeque<(Moment, Tag)>>);

impl Repeats {
    pub(super) fn next_due(&self) -> Option<Moment> {
        self.0.lock().front().map(|(due, _)| *due)
    }

    pub(super) fn take_due(&self, now: Moment) -> Vec<Tag> {
        let mut repeats = self.0.lock();
        let due = repeats.partition_point(|(due, _)| *due <= now);
        repeats.drain(..due).map(|(_, tag)| tag).collect()
    }
}

impl Engine {
    /// Invalidates every entry with one of `tags`, on all nodes. That happens even if the future is
    /// dropped: it only reports.
    pub(crate) fn invalidate(self: &Arc<Self>, tags: &[Tag]) -> impl Future<Output = Invalidation> + Send + use<> {
        let tick = self.ledger.mark(tags);
        self.start();
        self.breaker.wake.notify_one();
        let engine = self.clone();
        async move {
            let Some(progress) = engine.delivery(tick).await else { return Invalidation::Pending };
            if engine.settings.consistency == Consistency::Confirmed {
                // After a lease, any node that still uses L1 has had a heartbeat with this record.
                let _ = tokio::time::timeout(engine.ledger.trust.heartbeat, engine.confirmation(progress.head)).await;
            }
            Invalidation::Applied
        }
    }

    /// Invalidates `tags` a second from now.
    pub(crate) fn invalidate_again_later(&self, tags: &[Tag]) {
        let due = self.clock.now() + REPEAT_AFTER;
        let mut repeats = self.repeats.0.lock();
        if repeats.len() >= MAX_BACKLOG {
            *repeats = [(due, Tag::ALL)].into();
        }
        repeats.extend(tags.iter().map(|tag| (due, *tag)));
    }

    /// Drops this node's L1 copies with `tag`.
    pub(crate) fn evict_local(&self, tag: Tag) {
        self.ledger.evict(tag);
    }

    /// Waits until the log has the backlog of `tick`. `None` if L2 does not answer in time.
    pub(super) async fn delivery(&self, tick: Tick) -> Option<Progress> {
        let timeouts = if self.breaker.state() == State::Up { DELIVERY_TIMEOUTS } else { 1 };
        self.await_progress(self.settings.l2_timeout * timeouts, |progress| progress.delivered >= tick).await
    }

    async fn confirmation(&self, record: Stamp) {
        let mut progress = self.progress.subscribe();
        for poll in 0.. {
            let seen = *progress.borrow_and_update();
            // Zero also means that the members are not known. A new epoch's head is zero too, when
            // the record went into the old one.
            if seen.head.epoch == record.epoch && seen.applied_by_all.0 >= record.position.0.max(1) {
                return;
            }
            if poll >= EAGER_POLLS {
                tokio::time::sleep(POLL_PAUSE).await;
            }
            self.breaker.wake.notify_one();
            let _ = progress.changed().await;
        }
    }
}
