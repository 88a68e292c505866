//! Reads the log as other nodes write it.

use tokio::time::sleep;

use super::heartbeat::{INTERVAL, RETRY};
use super::{Consistency, Engine};
use crate::counters::Count;
use crate::stamp::Epoch;
use crate::store::log::Page;

impl Engine {
    pub(super) async fn follow_log(&self) {
        let _ = self.progress.subscribe().wait_for(|progress| progress.head.epoch != Epoch::NONE).await;
        let mut failures = 0u8;
        loop {
            let bookmark = self.ledger.bookmark();
            let page = match self.store.tail(bookmark.0, INTERVAL).await {
                Ok(page) => page,
                Err(cause) => {
                    // What cannot be read counts as lost, so that the node stays level with the log.
                    self.ledger.tailed(bookmark, &Page { records: Vec::new(), next: bookmark.0 });
                    // In an outage, the heartbeat has opened the breaker before the third failure.
                    failures = if self.breaker.is_down() { 0 } else { failures.saturating_add(1) };
                    if failures == 3 {
                        tracing::warn!(%cause, "cannot read the invalidation log; each invalidation now empties L1");
                    }
                    self.breaker.wake.notify_one();
                    sleep(RETRY).await;
                    continue;
                }
            };
            failures = 0;
            // Only the heartbeat changes the epoch: its answers are in order, and a page may be old.
            let epoch = self.ledger.place().0.epoch;
            if page.records.iter().any(|record| record.at.epoch != epoch) {
                let tick = self.ledger.mark(&[]);
                self.breaker.wake.notify_one();
                let _ = self.progress.subscribe().wait_for(|progress| progress.delivered >= tick).await;
            }
            let received = self.ledger.tailed(bookmark, &page);
            self.counters.add(Count::InvalidationReceived, received);
            let caught_up = bookmark.1.is_some() && self.ledger.bookmark().1.is_none();
            let must_report = self.settings.consistency == Consistency::Confirmed && received > 0;
            let is_awaited = self.breaker.is_down() || self.progress.receiver_count() > 0;
            if must_report || (is_awaited && (caught_up || received > 0)) {
                self.breaker.wake.notify_one();
            }
        }
    }
}
