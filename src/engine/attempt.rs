//! The read pipeline, as far as it stays in this process: L1, then a flight.

use std::sync::Arc;

use super::Engine;
use super::entry::{AnyEntry, Entry, Payload, Reach};
use super::flight::{Aim, Flight, Joined, Lead, Outcome};
use super::l2::Contest;
use super::ledger::Ticket;
use super::load::{Load, Role};
use super::read::{Found, Freshness, Hit, Query, Source, Tiers};
use crate::clock::Moment;
use crate::envelope::Revision;
use crate::key::Address;
use crate::store::lease::Release;

/// After this many flights that gave it nothing, a reader stops waiting for others.
const MAX_SETBACKS: u8 = 3;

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

impl<'a, V: Payload> Attempt<'a, V> {
    pub(super) fn new(engine: &'a Arc<Engine>, query: &'a Query<'a, V>, aim: Aim, seen: Option<Revision>) -> Self {
        let arrival = engine.ledger.ticket(engine.clock.now());
        Self { engine, query, address: query.address(), aim, arrival, looked: arrival, seen, l2_failed: false }
    }

    /// When this read stops waiting for others: it outlasts one load that hangs, not two.
    pub(super) fn deadline(&self) -> Moment {
        self.arrival.at + self.engine.settings.max_wait.saturating_mul(2)
    }

    pub(super) async fn run(mut self) -> Found<V> {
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
