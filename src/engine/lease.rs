//! A load's business with L2, done in the background: keep the lease alive, then write the value
//! or give the lease up.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::task::JoinHandle;

use super::Engine;
use crate::clock::Moment;
use crate::envelope::{self, Header, Revision};
use crate::key::Address;
use crate::offload::offload;
use crate::store::lease::{Lease, Put, Release, Unleased};

const RENEW_EVERY: Duration = Duration::from_millis(500);

/// An entry on its way to L2.
pub(super) struct Write {
    pub(super) key: Address,
    pub(super) revision: Revision,
    pub(super) header: Header,
    pub(super) payload: Vec<Bytes>,
    pub(super) expires: Moment,
    pub(super) unleased: Unleased,
    pub(super) _budget: OwnedSemaphorePermit,
}

enum End {
    NeverHeld,
    Release(Release),
    Write(Box<Write>),
}

/// Renews a lease until told how it ends. Dropping it abandons the lease.
pub(super) struct Keeper(oneshot::Sender<End>, JoinHandle<()>);

impl Keeper {
    pub(super) fn new(engine: &Arc<Engine>, key: Address, lease: Lease) -> Self {
        let (sender, mut end) = oneshot::channel();
        let tasks = &engine.tasks;
        let engine = engine.clone();
        let task = tasks.spawn(async move {
            let end = loop {
                match tokio::time::timeout(RENEW_EVERY, &mut end).await {
                    Ok(end) => break end.unwrap_or(End::Release(Release::Abandoned)),
                    Err(_) if engine.breaker.is_down() => {}
                    Err(_) => drop(engine.breaker.observe(engine.store.renew(&key, lease).await)),
                }
            };
            match end {
                End::NeverHeld => {}
                End::Release(how) => drop(engine.breaker.observe(engine.store.release(&key, lease, how).await)),
                End::Write(write) => write.send(&engine, Some(lease)).await,
            }
        });
        Self(sender, task)
    }

    pub(super) fn forget(self) {
        let _ = self.0.send(End::NeverHeld);
    }

    pub(super) fn release(self, how: Release) -> JoinHandle<()> {
        let _ = self.0.send(End::Release(how));
        self.1
    }

    pub(super) fn write(self, write: Write) -> JoinHandle<()> {
        let _ = self.0.send(End::Write(Box::new(write)));
        self.1
    }
}

impl Write {
    pub(super) async fn send(self, engine: &Engine, lease: Option<Lease>) {
        let Self { key, revision, header, payload, expires, unleased, _budget } = self;
        let size: usize = payload.iter().map(Bytes::len).sum();
        let Some(Some(value)) = offload(size / 16, move || envelope::seal(revision, &header, &payload)).await else {
            return;
        };
        let put = Put { value, ttl: expires - engine.clock.now(), lease, unleased };
        let _ = engine.breaker.observe(engine.store.put(&key, put).await);
    }
}
