//! Takes a feed's changes to L2, many at a time.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;

use crate::cache::Cache;
use crate::counters::Count;
use crate::push::PushError;
use crate::store::StoreError;
use crate::store::edit::Edited;
use crate::store::order::Turn;
use crate::tag::Tag;

/// The pause after L2 has failed.
pub(super) const RETRY: Duration = Duration::from_millis(100);
/// What is on its way at once. Requests share the connection, and wait behind it.
const MAX_WRITES: usize = 512;
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Write<'a> {
    pub(super) key: &'a str,
    /// `None` deletes.
    pub(super) json: Option<&'a Bytes>,
    pub(super) turn: Option<Turn>,
}

/// What L2 said, and the tag of the key's copies.
pub(super) type Written = Result<(Edited, Tag), PushError>;

/// The keys must differ. The results are in the same order.
pub(super) async fn write_all(cache: &Cache, writes: &[Write<'_>]) -> Vec<Written> {
    let room = &Semaphore::new(MAX_BYTES);
    let each = |index: usize| async move {
        let write = &writes[index];
        let bytes = write.json.map_or(0, Bytes::len).min(MAX_BYTES);
        let _room = room.acquire_many(bytes as u32).await;
        write_one(cache, write).await.map_err(PushError::from_l2)
    };
    stream::iter(0..writes.len()).map(each).buffered(MAX_WRITES).collect().await
}

async fn write_one(cache: &Cache, write: &Write<'_>) -> Result<(Edited, Tag), StoreError> {
    match cache.push(write.key, write.json, write.turn).await {
        // As if it had been stored and evicted: the old value must not stay, nor the feed stall.
        Err(StoreError::Refused(cause)) if write.json.is_some() => {
            let deleted = cache.push(write.key, None, write.turn).await?;
            let counters = &cache.engine().counters;
            counters.count(Count::FeedRefused);
            let in_all = counters.total(Count::FeedRefused);
            if in_all.is_power_of_two() {
                tracing::warn!(%cause, in_all, "L2 has no room for a pushed value; its key is empty");
            }
            Ok(deleted)
        }
        written => written,
    }
}

/// One feed's part of the lag in the stats.
pub(super) struct Lag {
    cache: Cache,
    reported: usize,
}

impl Lag {
    pub(super) fn new(cache: &Cache) -> Self {
        Self { cache: cache.clone(), reported: 0 }
    }

    pub(super) fn set(&mut self, lag: usize) {
        let counters = &self.cache.engine().counters;
        counters.add(Count::FeedLagGained, lag.saturating_sub(self.reported));
        counters.add(Count::FeedLagShed, self.reported.saturating_sub(lag));
        self.reported = lag;
    }
}

impl Drop for Lag {
    fn drop(&mut self) {
        self.set(0);
    }
}
