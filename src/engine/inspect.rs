//! Looks at entries for an operator. It promotes nothing, and counts as no read.

use std::sync::Arc;

use super::Engine;
use super::attempt::Attempt;
use super::entry::{Entry, Payload};
use super::flight::Aim;
use super::read::{Hit, Query, Source};
use crate::tag::Tag;

/// An entry that could be served, and the bytes that it takes in its tier.
pub(crate) struct Sighting<V> {
    pub(crate) hit: Hit<V>,
    pub(crate) bytes: usize,
}

/// A key in L1, and its entry unless that has expired or been invalidated.
type Resident<V> = (Arc<[u8]>, Option<Sighting<V>>);

pub(crate) struct Unreachable;

impl Engine {
    /// The keys in L1 whose entries have `tag`. It walks all of L1.
    pub(crate) fn inspect_l1<V: Payload>(&self, tag: Tag) -> Vec<Resident<V>> {
        let (now, mut found) = (self.clock.now(), Vec::new());
        self.l1.scan(now, |key, entry| {
            if entry.downcast_ref::<Entry<V>>().is_some_and(|entry| entry.tags().contains(&tag))
                && let Ok(entry) = entry.clone().downcast::<Entry<V>>()
            {
                let (standing, bytes) = (self.ledger.judge_copy(&entry.provenance, now), entry.weight());
                found.push((key.into(), Hit::new(entry, Source::L1, standing, now).map(|hit| Sighting { hit, bytes })));
            }
        });
        found
    }

    /// `query` must leave L1 out of its tiers.
    pub(crate) async fn inspect_l2<V: Payload>(
        self: &Arc<Self>,
        query: &Query<'_, V>,
    ) -> Result<Option<Sighting<V>>, Unreachable> {
        if !self.l2_ready().await {
            return Err(Unreachable);
        }
        let mut attempt = Attempt::new(self, query, Aim::Look, None);
        let ticket = attempt.arrival;
        let Some(value) = self.store.get(&attempt.address).await.map_err(|_| Unreachable)? else { return Ok(None) };
        let bytes = value.len();
        Ok(attempt.open(value, &ticket).await.map(|hit| Sighting { hit, bytes }))
    }
}
