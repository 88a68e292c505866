//! The read pipeline's steps in L2: the lookup, and the contest for the lease.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::attempt::Attempt;
use super::entry::{Entry, Payload, Reach};
use super::lease::Keeper;
use super::ledger::{Provenance, Standing, Ticket};
use super::load::Role;
use super::read::{Hit, Source, Tiers};
use crate::counters::Count;
use crate::envelope::{self, Opened, Revision};
use crate::life::Life;
use crate::offload::offload;
use crate::stamp::unique;
use crate::store::StoreError;
use crate::store::lease::{Acquire, Acquired, Displace, Holder, Lease, Release};
use crate::tally;

/// The pauses between looks at another node's load.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(8);

pub(super) enum Contest<V> {
    /// This node loads: with the lease, or without if L2 cannot grant one.
    Won(Option<Keeper>),
    /// Another load has filled the key.
    Lost(Hit<V>),
    /// Another node's load ended without a value.
    Released(Release, Role),
}

impl<V: Payload> Attempt<'_, V> {
    /// One plain read of L2.
    pub(super) async fn in_l2(&mut self) -> Option<Hit<V>> {
        let engine = self.engine;
        self.l2_failed = self.l2_failed || !engine.l2_ready().await;
        if self.l2_failed {
            return None;
        }
        let ticket = engine.ledger.ticket(engine.clock.now());
        self.looked = ticket;
        let reply = engine.store.get(&self.address).await;
        let hit = match self.answer(reply)? {
            Some(value) => self.consider(value, &ticket, None).await,
            None => None,
        };
        engine.counters.add(Count::L2Miss, hit.is_none().into());
        hit
    }

    /// Takes the lease, or waits for the node that has it.
    pub(super) async fn contend(&mut self) -> Contest<V> {
        let engine = self.engine;
        let mut displace = Displace::Notice;
        let mut pause = None;
        while !self.l2_failed && !engine.breaker.is_down() && engine.clock.now() < self.deadline() {
            let ticket = engine.ledger.ticket(engine.clock.now());
            let Some(alignment) = engine.ledger.alignment() else { break };
            self.looked = ticket;
            let lease = Lease { nonce: unique(), stamp: ticket.stamp, started: alignment.to_store(ticket.at) };
            // Made first, so that a reader who is dropped during the call leaves no lease behind.
            let keeper = Keeper::new(engine, self.address, lease);
            let reply = engine.store.acquire(&self.address, Acquire { lease, seen: self.seen, displace }).await;
            let holder = match self.answer(reply) {
                None => break,
                Some(Acquired::Granted) => return Contest::Won(Some(keeper)),
                Some(Acquired::Value(value)) => {
                    keeper.forget();
                    match self.consider(value, &ticket, pause).await {
                        Some(hit) => return Contest::Lost(hit),
                        None => continue,
                    }
                }
                Some(Acquired::Occupied(holder)) => holder,
            };
            keeper.forget();
            displace = Displace::Holder(holder);
            match holder {
                Holder::Released(how) => {
                    if let Some(role) = self.role_after(how) {
                        return Contest::Released(how, role);
                    }
                }
                Holder::Loading(theirs) => {
                    let overdue = ticket.at >= alignment.to_local(theirs.started) + engine.settings.max_wait;
                    let result = Provenance::fetched(&ticket, Some(theirs.stamp), self.query.tags.to_vec());
                    if !overdue && engine.ledger.judge(&result) != Standing::Invalid {
                        displace = Displace::Nothing;
                        let next = pause.map_or(FIRST_PAUSE, |last: Duration| LONGEST_PAUSE.min(last * 2));
                        tokio::time::sleep(*pause.insert(next)).await;
                    }
                }
            }
        }
        Contest::Won(None)
    }

    fn answer<T>(&mut self, reply: Result<T, StoreError>) -> Option<T> {
        let answer = self.engine.breaker.observe(reply).ok();
        self.l2_failed |= answer.is_none();
        answer
    }

    /// Takes a value or marks it as seen. One that was waited for is taken even if it is stale,
    /// since the next load would do no better.
    async fn consider(&mut self, value: Bytes, ticket: &Ticket, waited: Option<Duration>) -> Option<Hit<V>> {
        let revision = Revision::of(&value);
        let hit = self.open(value, ticket).await.filter(|hit| waited.is_some() || self.wants(hit));
        if hit.is_none() {
            self.seen = revision;
        }
        hit
    }

    /// Makes a hit of a value that was read after `ticket`, and promotes it to L1.
    pub(super) async fn open(&mut self, value: Bytes, ticket: &Ticket) -> Option<Hit<V>> {
        let engine = self.engine;
        let (key, keep) = (self.address.key, engine.uses_l1(self.query.tiers));
        if let Some(count) = tally::open(&value, &key) {
            return self.counter(count, Revision::of(&value)?, ticket);
        }
        let opened = offload(value.len() / 16, move || {
            let opened = envelope::open(&value, &key)?;
            // A reply is a slice of the client's read buffer, and would hold on to all of it.
            let payload = if keep { Bytes::copy_from_slice(&opened.payload) } else { opened.payload };
            Some(Opened { payload, ..opened })
        });
        let Some(Opened { revision, header, payload }) = opened.await? else { return self.damaged() };
        let provenance = Provenance::fetched(ticket, header.stamp, header.tags);
        let standing = self.standing(&provenance).await?;
        if !standing.is_usable() {
            return None;
        }
        let Some(value) = (self.query.decode)(payload) else { return self.damaged() };
        let now = engine.clock.now();
        let born = engine.ledger.alignment()?.to_local(header.born).min(now);
        let entry = Arc::new(Entry { value, life: header.life, born, revision, provenance });
        let hit = Hit::new(entry, Source::L2, standing, now)?;
        if keep
            && hit.entry.value.reach() == Reach::L1
            && engine.ledger.judge_copy(&hit.entry.provenance, now).is_usable()
        {
            engine.l1.insert(self.query.key, &hit.entry, now);
        }
        Some(hit)
    }

    /// A counter reads as an entry whose payload is its eight bytes. Only L2 knows its lifetime.
    fn counter(&self, count: i64, revision: Revision, ticket: &Ticket) -> Option<Hit<V>> {
        let value = (self.query.decode)(Bytes::copy_from_slice(&count.to_be_bytes()))?;
        let provenance = Provenance::fetched(ticket, None, self.query.tags.to_vec());
        let entry = Entry { value, life: Life::plain(None), born: ticket.at, revision, provenance };
        Hit::new(Arc::new(entry), Source::L2, Standing::Valid, ticket.at)
    }

    async fn standing(&mut self, entry: &Provenance) -> Option<Standing> {
        let engine = self.engine;
        let standing = engine.ledger.judge(entry);
        let must_ask = match standing {
            Standing::Invalid => false,
            Standing::Unknown => true,
            Standing::Valid | Standing::Soft => self.query.tiers == Tiers::Latest && entry.stamp().is_some(),
        };
        if !must_ask {
            return Some(standing);
        }
        let reply = engine.store.marks(&entry.tags_to_verify()).await;
        Some(engine.ledger.verify(entry, &self.answer(reply)?))
    }

    fn damaged(&self) -> Option<Hit<V>> {
        self.engine.counters.count(Count::L2Damaged);
        None
    }
}
