//! The L2 that needs no server.

mod edit;
#[cfg(test)]
pub(crate) mod faults;
mod follow;
mod log;
mod values;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::log::Log;
use self::values::{Space, Values};
use super::edit::{Edit, Edited};
use super::lease::{Acquire, Acquired, Lease, Put, Release};
use super::log::{Append, Cursor, Marks, Page, Pulse};
use super::{Reply, Store};
use crate::clock::{Clock, Moment};
use crate::key::{Address, Digest};
use crate::tag::Tag;

/// An L2 in this process's memory, bounded in bytes. A cache without a Redis URL makes its own.
///
/// Caches that are given clones of one store behave like nodes on one Redis, so a test can run a
/// fleet in one process.
///
/// ```
/// use tower_tiered_cache::{Cache, EmbeddedStore};
///
/// let store = EmbeddedStore::new(16 << 20);
/// let a = Cache::builder("shop").embedded(store.clone()).build()?;
/// let b = Cache::builder("shop").embedded(store).build()?;
/// # Ok::<(), tower_tiered_cache::BuildError>(())
/// ```
#[derive(Clone)]
pub struct EmbeddedStore(Arc<Shared>);

struct Shared {
    clock: Clock,
    values: Mutex<Values>,
    names: Mutex<HashMap<String, Arc<Named>>>,
}

/// What each cache name has to itself.
struct Named {
    space: Space,
    log: Mutex<Log>,
    appended: Notify,
}

impl EmbeddedStore {
    /// A store that drops its least recently used values to stay within `max_bytes`.
    pub fn new(max_bytes: u64) -> Self {
        Self(Arc::new(Shared {
            clock: Clock::new(),
            values: Mutex::new(Values::new(max_bytes)),
            names: Mutex::default(),
        }))
    }

    pub(crate) fn open(&self, name: &str) -> Embedded {
        let mut names = self.0.names.lock();
        let space = Space(names.len());
        let named = names
            .entry(name.to_owned())
            .or_insert_with(|| Arc::new(Named { space, log: Mutex::new(Log::new()), appended: Notify::new() }));
        Embedded { shared: self.0.clone(), named: named.clone() }
    }
}

impl Default for EmbeddedStore {
    /// A store of 128 MiB.
    fn default() -> Self {
        Self::new(128 << 20)
    }
}

impl fmt::Debug for EmbeddedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EmbeddedStore").finish_non_exhaustive()
    }
}

/// One cache name's view of an [`EmbeddedStore`].
pub(crate) struct Embedded {
    shared: Arc<Shared>,
    named: Arc<Named>,
}

impl Embedded {
    fn with_values<'a, T>(
        &'a self,
        key: &'a Address,
        action: impl FnOnce(&mut Values, values::Place, Moment) -> T + Send + 'a,
    ) -> Reply<'a, T> {
        Box::pin(async move {
            let (mut values, now) = (self.shared.values.lock(), self.shared.clock.now());
            let at = values.locate(self.named.space, key, now);
            Ok(action(&mut values, at, now))
        })
    }
}

impl Store for Embedded {
    fn get<'a>(&'a self, key: &'a Address) -> Reply<'a, Option<Bytes>> {
        self.with_values(key, Values::get)
    }

    fn acquire<'a>(&'a self, key: &'a Address, request: Acquire) -> Reply<'a, Acquired> {
        self.with_values(key, move |values, at, now| values.acquire(at, request, now))
    }

    fn renew<'a>(&'a self, key: &'a Address, lease: Lease) -> Reply<'a, ()> {
        self.with_values(key, move |values, at, now| values.renew(at, lease, now))
    }

    fn release<'a>(&'a self, key: &'a Address, lease: Lease, how: Release) -> Reply<'a, ()> {
        self.with_values(key, move |values, at, now| values.release(at, lease, how, now))
    }

    fn put<'a>(&'a self, key: &'a Address, put: Put) -> Reply<'a, ()> {
        self.with_values(key, move |values, at, now| values.put(at, put, now))
    }

    fn edit<'a>(&'a self, key: &'a Address, edit: Edit) -> Reply<'a, Edited> {
        Box::pin(async move { self.with_values(key, move |values, at, now| values.edit(at, edit, now)).await? })
    }

    fn clear<'a>(&'a self, namespace: &'a Digest) -> Reply<'a, ()> {
        Box::pin(async move {
            self.shared.values.lock().clear(self.named.space, *namespace);
            Ok(())
        })
    }

    fn append<'a>(&'a self, append: &'a Append) -> Reply<'a, Pulse> {
        Box::pin(async move {
            let pulse = self.named.log.lock().append(append, self.shared.clock.now());
            if !append.change.is_empty() {
                self.named.appended.notify_waiters();
            }
            Ok(pulse)
        })
    }

    fn tail(&self, cursor: Cursor, patience: Duration) -> Reply<'_, Page> {
        Box::pin(async move {
            let appended = self.named.appended.notified();
            let page = self.named.log.lock().after(cursor);
            if !page.records.is_empty() {
                return Ok(page);
            }
            let _ = tokio::time::timeout(patience, appended).await;
            Ok(self.named.log.lock().after(cursor))
        })
    }

    fn marks<'a>(&'a self, tags: &'a [Tag]) -> Reply<'a, Marks> {
        Box::pin(async move { Ok(self.named.log.lock().marks(tags)) })
    }

    fn probe(&self) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn close(&self) {}
}
