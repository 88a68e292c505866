//! Plain reads of an entry. Under load they share an `MGET`, except on a cluster.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use fred::types::Value;

use super::Redis;
use super::client::{MAX_CALLS, too_many_calls};
use super::gather::Gather;
use super::request::Request;
use crate::store::StoreError;

/// A reader waits for its whole batch, so batches stay small.
const BATCH: usize = 32;
/// With fewer lookups under way than this, one goes by itself and at once.
const CROWD: usize = 4;

pub(super) struct Lookups {
    under_way: AtomicUsize,
    batches: Gather<Bytes, Value>,
}

impl Default for Lookups {
    fn default() -> Self {
        Self { under_way: AtomicUsize::new(0), batches: Gather::new(BATCH) }
    }
}

struct UnderWay<'a>(&'a AtomicUsize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Redis {
    pub(super) async fn look_up(&self, key: Bytes) -> Result<Value, StoreError> {
        let others = self.lookups.under_way.fetch_add(1, Relaxed);
        let _under_way = UnderWay(&self.lookups.under_way);
        // The client counts a whole batch as one call.
        if others >= MAX_CALLS {
            return Err(too_many_calls());
        }
        if others >= CROWD && !self.client.is_sharded() {
            let sender = || {
                let redis = self.clone();
                async move |keys| redis.look_up_all(keys).await
            };
            match self.lookups.batches.join(key.clone(), sender).await {
                // By a server that turns out to be part of a cluster, for one.
                Err(StoreError::Refused(_)) => {}
                reply => return reply,
            }
        }
        Box::pin(self.call("GET", &key, Request::new("GET", [Value::Bytes(key.clone())]))).await
    }

    async fn look_up_all(&self, keys: Vec<Bytes>) -> Result<Vec<Value>, StoreError> {
        // The marks are no string, so the reply starts with nil. fred takes some that start with
        // text for pub/sub messages.
        let first = &self.log[0];
        let keys: Vec<_> = [first.clone()].into_iter().chain(keys).map(Value::Bytes).collect();
        Ok(self.call("MGET", first, Request::new("MGET", keys)).await?.into_array().into_iter().skip(1).collect())
    }
}
