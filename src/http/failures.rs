//! Keys whose handler has just failed. Where a stale entry would cover another failure, clients get
//! it at once instead of each waiting for that failure in turn.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use crate::clock::Moment;
use crate::key::{Digest, Key};

/// Forgetting one only makes a client wait.
const MAX_KEYS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(Clone)]
pub(super) struct Failures(Arc<Mutex<LruCache<Digest, Moment>>>);

impl Failures {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(LruCache::new(MAX_KEYS))))
    }

    /// A failure is remembered for twice as long as it took. That outlasts the next attempt, and
    /// one that costs no wait does not delay recovery.
    pub(super) fn add(&self, key: &Key, sent: Moment, failed: Moment) {
        let digest = key.digest();
        self.0.lock().put(digest, failed + (failed - sent).saturating_mul(2));
    }

    pub(super) fn has(&self, key: &Key, now: Moment) -> bool {
        let digest = key.digest();
        self.0.lock().peek(&digest).is_some_and(|until| now < *until)
    }
}
