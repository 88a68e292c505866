//! A caller's turn to ask the origin, and the one way that a result enters the cache.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use tokio::task::JoinHandle;

use super::Engine;
use super::attempt::Attempt;
use super::entry::{Entry, Payload};
use super::flight::{Aim, Lead, Outcome};
use super::lease::{Keeper, Write};
use super::ledger::{Provenance, Standing, Ticket};
use super::read::{Query, Tiers};
use crate::clock::Moment;
use crate::envelope::{Header, Revision};
use crate::key::{Address, Key};
use crate::life::Life;
use crate::store::lease::{Audience, Release, Unleased};
use crate::tag::Tag;

/// What a pending write costs besides its payload.
const WRITE_OVERHEAD: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Others may be waiting for this load.
    Leader,
    /// Nobody is.
    Alone,
    /// The same, because the load that this reader waited for has failed.
    AfterFailure,
}

/// A result to store.
pub(crate) struct Fill<V> {
    pub(crate) value: V,
    /// The pieces of what [`Query::decode`] reads.
    pub(crate) payload: Vec<Bytes>,
    pub(crate) life: Life,
    /// Every tag, with those of the query, and no more than [`crate::tag::MAX_TAGS`].
    pub(crate) tags: Vec<Tag>,
}

/// What the node knew before the origin was asked.
#[derive(Clone, Copy)]
pub(crate) struct Start(Ticket);

impl Start {
    pub(crate) fn at(self) -> Moment {
        self.0.at
    }
}

/// Ask the origin only after receiving this. If it is dropped, a waiter takes over.
pub(crate) struct Load {
    pub(crate) role: Role,
    engine: Arc<Engine>,
    key: Key,
    address: Address,
    editable: bool,
    pub(super) l2_failed: bool,
    tiers: Tiers,
    audience: Audience,
    ticket: Ticket,
    seen: Option<Revision>,
    lead: Option<Lead>,
    lease: Option<Keeper>,
}

impl Engine {
    /// For a caller who asks the origin without a [`Load`], and may want one afterwards.
    pub(crate) fn start_load(&self, now: Moment) -> Start {
        Start(self.ledger.ticket(now))
    }

    /// A load that waited for nobody and began at `start`. It may replace `old`.
    pub(crate) fn load_alone<V: Payload>(
        self: &Arc<Self>,
        query: &Query<'_, V>,
        old: Option<&Entry<V>>,
        start: Start,
    ) -> Box<Load> {
        let attempt = Attempt::new(self, query, Aim::Read, old.map(|old| old.revision));
        Box::new(Load { ticket: start.0, ..Load::new(&attempt, Role::Alone, None, None) })
    }
}

impl Load {
    pub(super) fn new<V>(attempt: &Attempt<'_, V>, role: Role, lead: Option<Lead>, lease: Option<Keeper>) -> Self {
        let (engine, query) = (attempt.engine, attempt.query);
        let ticket = engine.ledger.ticket(engine.clock.now());
        Self {
            role,
            engine: engine.clone(),
            key: query.key.clone(),
            address: attempt.address,
            editable: query.home.editable,
            l2_failed: attempt.l2_failed,
            tiers: query.tiers,
            audience: query.audience,
            // A value that was set since L2 was found empty outdates this load.
            ticket: if query.home.editable { ticket.reaching_back_to(&attempt.looked) } else { ticket },
            seen: attempt.seen,
            lead,
            lease,
        }
    }

    /// Puts the result in L1 and hands it to the waiters. L2 gets it in the background.
    pub(crate) fn commit<V: Payload>(self, fill: Fill<V>) -> Arc<Entry<V>> {
        self.commit_with(fill).0
    }

    /// The same, for a caller whose next call must find it in L2.
    pub(crate) async fn commit_fully<V: Payload>(self, fill: Fill<V>) {
        OptionFuture::from(self.commit_with(fill).1).await;
    }

    fn commit_with<V: Payload>(mut self, fill: Fill<V>) -> (Arc<Entry<V>>, Option<JoinHandle<()>>) {
        let engine = self.engine.clone();
        let now = engine.clock.now();
        let provenance = Provenance::loaded(&self.ticket, fill.tags);
        let entry =
            Arc::new(Entry { value: fill.value, life: fill.life, born: now, revision: Revision::new(), provenance });
        if engine.uses_l1(self.tiers) && engine.ledger.judge_copy(&entry.provenance, now).is_usable() {
            // L2 may hold a value that the application set, which this must not hide for long.
            let is_blind = self.editable && self.l2_failed;
            let stay = if is_blind { entry.life.kept.min(engine.ledger.trust.own_load) } else { entry.life.kept };
            engine.l1.insert_until(&self.key, &entry, now + stay, now);
        }
        engine.notes.remove(&self.key, self.audience, now);
        if let Some(lead) = self.lead.take() {
            lead.finish(Outcome::Loaded(entry.clone()));
        }
        let writing = match (self.write(&entry, fill.payload), self.lease.take()) {
            (Some(write), Some(lease)) => Some(lease.write(write)),
            (Some(write), None) if !self.editable && !engine.breaker.is_down() => {
                Some(engine.tasks.spawn(async move { write.send(&self.engine, None).await }))
            }
            _ => None,
        };
        (entry, writing)
    }

    fn write<V: Payload>(&self, entry: &Entry<V>, payload: Vec<Bytes>) -> Option<Write> {
        let engine = &self.engine;
        if engine.ledger.judge(&entry.provenance) == Standing::Invalid {
            return None;
        }
        let size = u32::try_from(WRITE_OVERHEAD + payload.iter().map(Bytes::len).sum::<usize>()).ok()?;
        let header = Header {
            key: self.address.key,
            stamp: entry.provenance.stamp(),
            born: engine.ledger.alignment()?.to_store(entry.born),
            life: entry.life,
            tags: entry.tags().to_vec(),
        };
        Some(Write {
            key: self.address,
            revision: entry.revision,
            header,
            payload,
            expires: entry.born + entry.life.kept,
            unleased: if self.editable { Unleased::Discard } else { Unleased::Replace(self.seen) },
            _budget: engine.write_budget.clone().try_acquire_many_owned(size).ok()?,
        })
    }

    /// The origin failed. What is stored stays, and the waiters are released together.
    pub(crate) fn fail(self) {
        self.release(Release::Failed);
    }

    /// The same, for a caller whose next call must find the lease free.
    pub(crate) async fn fail_fully(self) {
        OptionFuture::from(self.release(Release::Failed)).await;
    }

    /// The result may not be shared. The waiters are released together, and later readers are told
    /// not to wait. What it was to replace is dropped.
    pub(crate) fn withhold(self) {
        self.engine.notes.add(&self.key, self.audience, self.engine.clock.now());
        if self.seen.is_some() {
            self.engine.l1.remove(&self.key);
        }
        let how = Release::Unshared(self.audience);
        self.release(how);
    }

    fn release(self, how: Release) -> Option<JoinHandle<()>> {
        let releasing = self.lease.map(|lease| lease.release(how));
        if let Some(lead) = self.lead {
            lead.finish(Outcome::Released(how));
        }
        releasing
    }
}
