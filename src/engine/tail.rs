//! Reads the log as other nodes write it.

use tokio::time::sleep;

use super::heartbeat::{INTERVAL, RETRY};
use super::{Consistency, Engine};
use crate::counters::Count;
use crate::stamp::Epoch;

impl Engine {
    pub(super) async fn follow_log(&self) {
        let _ = self.progress.subscribe().wait_for(|progress| progress.head.epoch != Epoch::NONE).await;
        let mut failing = false;
        loop {
            let bookmark = self.ledger.bookmark();
            let page = match self.store.tail(bookmark.0, INTERVAL).await {
                Ok(page) => page,
                Err(cause) => {
                    // The breaker stays as it is. A node that misses records loses its trust.
                    if !std::mem::replace(&mut failing, true) && !self.breaker.is_down() {
                        tracing::warn!(%cause, "cannot read the invalidation log");
                    }
                    sleep(RETRY).await;
                    continue;
                }
            };
            failing = false;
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
