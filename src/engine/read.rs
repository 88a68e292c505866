//! The read pipeline, as far as it stays in this process: L1, then a flight.

use std::sync::Arc;

use bytes::Bytes;

use super::Engine;
use super::entry::{AnyEntry, Entry, Payload, Reach};
use super::flight::{Aim, Flight, Joined, Lead, Outcome};
use super::l2::Contest;
use super::ledger::{Standing, Ticket};
use super::load::{Load, Role};
use super::write::unanswered;
use crate::clock::Moment;
use crate::counters::Count;
use crate::envelope::Revision;
use crate::key::{Address, Digest, Key};
use crate::store::StoreError;
use crate::store::lease::{Audience, Release};
use crate::tag::Tag;

/// After this many flights that gave it nothing, a reader stops waiting for others.
const MAX_SETBACKS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tiers {
    Both,
    /// Neither reads nor fills L1.
    L2,
    /// The same, and sees every invalidation that returned, on any node, before the read began.
    Latest,
}

/// Where and how a key is kept in L2.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Home {
    pub(crate) namespace: Option<Digest>,
    /// The application may change it in place, and no load may undo that.
    pub(crate) editable: bool,
}

pub(crate) struct Query<'a, V> {
    pub(crate) key: &'a Key,
    pub(crate) home: Home,
    /// The tags that any entry under this key is known to carry.
    pub(crate) tags: &'a [Tag],
    pub(crate) tiers: Tiers,
    pub(crate) audience: Audience,
    /// `None` if the payload is unreadable.
    pub(crate) decode: &'a (dyn Fn(Bytes) -> Option<V> + Sync),
}

impl<V> Query<'_, V> {
    pub(super) fn address(&self) -> Address {
        Address { key: self.key.digest(), namespace: self.home.namespace }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    L1,
    L2,
    /// Another reader's load in this process.
    Collapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Fresh,
    /// Fresh, and near enough to its end to be refreshed.
    Due,
    Stale,
}

pub(crate) struct Hit<V> {
    pub(crate) entry: Arc<Entry<V>>,
    pub(crate) source: Source,
    pub(crate) freshness: Freshness,
}

pub(crate) enum Found<V> {
    Hit(Hit<V>),
    Load(Box<Load>),
}

/// One read on its way through the pipeline.
pub(super) struct Attempt<'a, V> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) query: &'a Query<'a, V>,
    pub(super) address: Address,
    pub(super) aim: Aim,
    pub(super) arrival: Ticket,
    /// Taken before the latest look at L2.
    pub(super) looked: Ticket,
    /// The value in L2 that this read cannot use.
    pub(super) seen: Option<Revision>,
    /// Once L2 has failed this read, it is not asked again.
    pub(super) l2_failed: bool,
}

impl Engine {
    /// Shows `visit` the entry in L1, with its freshness if it may be used at all. `visit` gets the
    /// key back, in case the entry leads to another.
    #[inline]
    pub(crate) fn peek<V: Payload, R>(
        &self,
        key: &mut Key,
        now: Moment,
        visit: impl FnOnce(&Entry<V>, Option<Freshness>, &mut Key) -> R,
    ) -> Option<R> {
        let guard = self.l1.guard();
        let entry = self.l1.get(key, now, &guard)?.downcast_ref::<Entry<V>>()?;
        Some(visit(entry, Freshness::of(entry, self.ledger.judge_copy(&entry.provenance, now), now), key))
    }

    /// What the tiers hold. Never loads, and never waits for a load.
    pub(crate) async fn look<V: Payload>(self: &Arc<Self>, query: &Query<'_, V>) -> Option<Hit<V>> {
        match self.glance(query).await {
            Found::Hit(hit) => Some(hit),
            Found::Load(_) => None,
        }
    }

    /// The same, or else a load that nobody waits for.
    pub(crate) async fn glance<V: Payload>(self: &Arc<Self>, query: &Query<'_, V>) -> Found<V> {
        Attempt::new(self, query, Aim::Look, None).run().await
    }

    /// The fresh entry in the tiers, or an error if L2 cannot say that there is none.
    pub(crate) async fn look_surely<V: Payload>(
        self: &Arc<Self>,
        query: &Query<'_, V>,
    ) -> Result<Option<Hit<V>>, StoreError> {
        match self.glance(query).await {
            Found::Hit(hit) if hit.freshness != Freshness::Stale => Ok(Some(hit)),
            Found::Hit(_) if !self.breaker.is_down() => Ok(None),
            Found::Load(load) if !load.l2_failed => Ok(None),
            _ => Err(unanswered()),
        }
    }

    /// What the tiers hold, fresh or stale, or else the turn to load it.
    pub(crate) async fn read<V: Payload>(self: &Arc<Self>, query: &Query<'_, V>) -> Found<V> {
        Attempt::new(self, query, Aim::Read, None).run().await
    }

    /// Something newer than `old`, or else the turn to load it. The hit is stale only if it comes
    /// from a load that this call waited for.
    pub(crate) async fn renew<V: Payload>(self: &Arc<Self>, query: &Query<'_, V>, old: &Entry<V>) -> Found<V> {
        Attempt::new(self, query, Aim::Renew, Some(old.revision)).run().await
    }

    /// Whether an entry that was found a while ago has escaped invalidation since.
    pub(crate) fn still_stands<V>(&self, entry: &Entry<V>) -> bool {
        self.ledger.judge_copy(&entry.provenance, self.clock.now()).is_usable()
    }

    /// Tells L1 that `entry` has grown.
    pub(crate) fn reweigh<V: Payload>(&self, key: &Key, entry: &Arc<Entry<V>>) {
        self.l1.reweigh(key, entry, self.clock.now());
    }

    /// Counts a read that was answered from `source`.
    pub(crate) fn count_hit(&self, source: Source, tiers: Tiers) {
        self.counters.count(match source {
            Source::L1 => Count::L1Hit,
            Source::L2 => Count::L2Hit,
            Source::Collapsed => Count::Collapsed,
        });
        if source != Source::L1 {
            self.count_l1_miss(tiers);
        }
    }

    pub(crate) fn count_l1_miss(&self, tiers: Tiers) {
        self.counters.add(Count::L1Miss, self.uses_l1(tiers).into());
    }

    pub(crate) fn uses_l1(&self, tiers: Tiers) -> bool {
        tiers == Tiers::Both && self.l1.is_enabled()
    }
}

impl Freshness {
    #[inline]
    fn of<V: Payload>(entry: &Entry<V>, standing: Standing, now: Moment) -> Option<Self> {
        let lasts = |span| now < entry.born + span;
        match standing {
            Standing::Valid if lasts(entry.life.settled) => Some(Self::Fresh),
            Standing::Valid if lasts(entry.life.fresh) => Some(Self::Due),
            Standing::Valid | Standing::Soft if lasts(entry.life.kept) => Some(Self::Stale),
            _ => None,
        }
    }
}

impl<V: Payload> Hit<V> {
    /// `None` if the entry may not be used at all.
    pub(super) fn new(entry: Arc<Entry<V>>, source: Source, standing: Standing, now: Moment) -> Option<Self> {
        Some(Self { freshness: Freshness::of(&entry, standing, now)?, entry, source })
    }
}

impl<'a, V: Payload> Attempt<'a, V> {
    pub(super) fn new(engine: &'a Arc<Engine>, query: &'a Query<'a, V>, aim: Aim, seen: Option<Revision>) -> Self {
        let arrival = engine.ledger.ticket(engine.clock.now());
        Self { engine, query, address: query.address(), aim, arrival, looked: arrival, seen, l2_failed: false }
    }

    /// When this read stops waiting for others: it outlasts one load that hangs, not two.
    pub(super) fn deadline(&self) -> Moment {
        self.arrival.at + self.engine.settings.max_wait.saturating_mul(2)
    }

    async fn run(mut self) -> Found<V> {
        let engine = self.engine;
        let mut setbacks = 0;
        loop {
            if let Some(hit) = self.in_l1() {
                return Found::Hit(hit);
            }
            // A lookup that others began earlier could miss what such a read must see.
            if self.query.tiers == Tiers::Latest {
                match self.in_l2().await {
                    Some(hit) => return Found::Hit(hit),
                    None if self.aim == Aim::Look => return self.load(Role::Alone),
                    None => {}
                }
            }
            let now = engine.clock.now();
            if setbacks == MAX_SETBACKS || now >= self.deadline() {
                return self.alone().await;
            }
            let worth_joining = |began: &Ticket| {
                now < began.at + engine.settings.max_wait && !engine.ledger.is_doomed(began, self.query.tags)
            };
            let flight =
                match engine.flights.join((self.address.key, self.aim), engine.ledger.ticket(now), worth_joining) {
                    Joined::Leader(lead) => return self.lead(lead).await,
                    Joined::Waiter(flight) => flight,
                };
            match self.wait(&flight, now).await {
                Some(Outcome::Loaded(entry)) => match self.accept(entry, Source::Collapsed) {
                    Some(hit) => return Found::Hit(hit),
                    None => setbacks += 1,
                },
                Some(Outcome::Fetched(entry)) => match self.accept(entry, Source::L2) {
                    Some(hit) => return Found::Hit(hit),
                    None => setbacks += 1,
                },
                Some(Outcome::Absent) if !engine.ledger.is_doomed(&flight.began, self.query.tags) => {
                    return self.load(Role::Alone);
                }
                Some(Outcome::Unanswered) => {
                    self.l2_failed = true;
                    return self.load(Role::Alone);
                }
                Some(Outcome::Unshared) => return self.alone().await,
                Some(Outcome::Released(how)) => {
                    if let Some(role) = self.role_after(how) {
                        return self.load(role);
                    }
                }
                Some(Outcome::Absent | Outcome::Panicked) => setbacks += 1,
                None => {}
            }
        }
    }

    /// The flight's outcome, unless it or this read runs out of time.
    async fn wait(&self, flight: &Flight, now: Moment) -> Option<Outcome> {
        let limit = (flight.began.at + self.engine.settings.max_wait).min(self.deadline());
        tokio::time::timeout(limit - now, flight.outcome.wait()).await.ok().cloned()
    }

    /// What a reader does when the load that it waited for ends without a value. `None`: it goes
    /// on as if that load had never been.
    pub(super) fn role_after(&self, how: Release) -> Option<Role> {
        match how {
            Release::Failed => Some(Role::AfterFailure),
            Release::Unshared(audience) if audience == self.query.audience => Some(Role::Alone),
            Release::Unshared(_) | Release::Abandoned => None,
        }
    }

    async fn lead(mut self, lead: Lead) -> Found<V> {
        // Making contact can revive L1, and so can a flight that ended a moment ago.
        self.l2_failed |= !self.engine.l2_ready().await;
        let mut hit = self.in_l1();
        if hit.is_none() && self.aim != Aim::Renew && self.query.tiers != Tiers::Latest {
            hit = self.in_l2().await;
        }
        let contest = match hit {
            Some(hit) => Contest::Lost(hit),
            None if self.aim == Aim::Look => {
                lead.finish(if self.l2_failed { Outcome::Unanswered } else { Outcome::Absent });
                return self.load(Role::Alone);
            }
            None => self.contend().await,
        };
        match contest {
            Contest::Lost(hit) => {
                let is_shared = hit.entry.value.reach() != Reach::Reader;
                lead.finish(if is_shared { Outcome::Fetched(hit.entry.clone()) } else { Outcome::Unshared });
                Found::Hit(hit)
            }
            Contest::Won(lease) => Found::Load(Box::new(Load::new(&self, Role::Leader, Some(lead), lease))),
            Contest::Released(how, role) => {
                lead.finish(Outcome::Released(how));
                self.load(role)
            }
        }
    }

    async fn alone(mut self) -> Found<V> {
        match self.in_l2().await {
            Some(hit) => Found::Hit(hit),
            None => self.load(Role::Alone),
        }
    }

    fn load(&self, role: Role) -> Found<V> {
        Found::Load(Box::new(Load::new(self, role, None, None)))
    }

    /// Whether `hit` is what this read is after.
    pub(super) fn wants(&self, hit: &Hit<V>) -> bool {
        self.aim != Aim::Renew || (hit.freshness != Freshness::Stale && Some(hit.entry.revision) != self.seen)
    }

    fn in_l1(&self) -> Option<Hit<V>> {
        if !self.engine.uses_l1(self.query.tiers) {
            return None;
        }
        let now = self.engine.clock.now();
        let entry =
            self.engine.l1.get(self.query.key, now, &self.engine.l1.guard())?.clone().downcast::<Entry<V>>().ok()?;
        let standing = self.engine.ledger.judge_copy(&entry.provenance, now);
        let hit = Hit::new(entry, Source::L1, standing, now)?;
        // Another node may have refreshed it, and a look will not go on to find out.
        let is_outdated = self.aim == Aim::Look && hit.freshness == Freshness::Stale && !self.engine.breaker.is_down();
        (self.wants(&hit) && !is_outdated).then_some(hit)
    }

    /// A flight's entry, if this waiter may have it.
    fn accept(&self, entry: AnyEntry, source: Source) -> Option<Hit<V>> {
        let (ledger, now) = (&self.engine.ledger, self.engine.clock.now());
        let entry = entry.downcast::<Entry<V>>().ok()?;
        // With no L2 to ask, only a load that began later is sure to have missed no invalidation.
        if self.query.tiers == Tiers::Latest && !(self.l2_failed && entry.provenance.is_loaded_after(&self.arrival)) {
            return None;
        }
        let standing = ledger.judge_for_waiter(&entry.provenance, &self.arrival, now);
        Hit::new(entry, source, standing, now)
    }
}
