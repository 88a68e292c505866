//! The ways to read, and what they find.

use std::sync::Arc;

use bytes::Bytes;

use super::Engine;
use super::attempt::Attempt;
use super::entry::{Entry, Payload};
use super::flight::Aim;
use super::ledger::Standing;
use super::load::Load;
use super::write::unanswered;
use crate::clock::Moment;
use crate::counters::Count;
use crate::key::{Address, Digest, Key};
use crate::store::StoreError;
use crate::store::lease::Audience;
use crate::tag::Tag;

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
