//! Changes that the application makes in place: first to L2, then to this node's L1, and through
//! the log to every other node's.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::attempt::Attempt;
use super::entry::{Entry, Payload};
use super::flight::Aim;
use super::ledger::{Provenance, Ticket};
use super::read::{Freshness, Query};
use super::{Engine, Invalidation};
use crate::clock::Moment;
use crate::envelope::{self, Header, Revision};
use crate::key::{Digest, Key};
use crate::life::Life;
use crate::offload::offload;
use crate::stamp::Stamp;
use crate::store::StoreError;
use crate::store::edit::{Edit, Edited};
use crate::tag::Tag;

/// How long after L2 is back a call that timed out might still be carried out.
const STRAGGLE: Duration = Duration::from_secs(1);

/// What an envelope says of a value that is written in place.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) life: Life,
    /// Every tag, with those of the query.
    pub(crate) tags: Vec<Tag>,
    /// `None` puts the value beyond the reach of invalidations.
    pub(crate) stamp: Option<Stamp>,
}

/// A value in its envelope.
pub(crate) struct Sealed {
    pub(crate) bytes: Bytes,
    terms: Terms,
    born: Moment,
    revision: Revision,
}

/// Shows that no other write to the key was seen during this one.
pub(crate) struct Latest(Ticket);

pub(super) fn unanswered() -> StoreError {
    StoreError::Unreachable("L2 is not answering".into())
}

impl Engine {
    /// Runs `work` to its end even if the caller goes away, so that a write is never left
    /// unannounced.
    pub(crate) async fn uninterrupted<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.tasks.spawn(work).await.map_err(|cause| StoreError::Unreachable(cause.to_string()))
    }

    /// The stamp for a value made now, if L2 can be used.
    pub(crate) async fn stamp(self: &Arc<Self>) -> Result<Stamp, StoreError> {
        self.require_l2().await.map(|()| self.ledger.place().0)
    }

    async fn require_l2(self: &Arc<Self>) -> Result<(), StoreError> {
        if self.l2_ready().await { Ok(()) } else { Err(unanswered()) }
    }

    /// Call [`Engine::stamp`] first, which makes contact with the store's clock.
    pub(crate) async fn seal(&self, key: &Key, payload: Bytes, terms: Terms) -> Result<Sealed, StoreError> {
        self.seal_as(Revision::new(), key, payload, terms).await
    }

    pub(crate) async fn seal_as(
        &self,
        revision: Revision,
        key: &Key,
        payload: Bytes,
        terms: Terms,
    ) -> Result<Sealed, StoreError> {
        let born = self.clock.now();
        let header = Header {
            key: key.digest(),
            stamp: terms.stamp,
            born: self.ledger.alignment().ok_or_else(unanswered)?.to_store(born),
            life: terms.life,
            tags: terms.tags.clone(),
        };
        let bytes = offload(payload.len() / 16, move || envelope::seal(revision, &header, &[payload]));
        Ok(Sealed { bytes: bytes.await.flatten().ok_or_else(unanswered)?, terms, born, revision })
    }

    /// Makes one change to L2, and drops the copies that it outdates, which carry the query's first
    /// tag. Other nodes follow soon; [`Engine::announce`] waits for that.
    pub(crate) async fn edit<V>(
        self: &Arc<Self>,
        query: &Query<'_, V>,
        edit: Edit,
    ) -> Result<(Edited, Option<Latest>), StoreError> {
        self.require_l2().await?;
        let began = self.ledger.ticket(self.clock.now());
        let reply = self.breaker.observe(self.store.edit(&query.address(), edit).await);
        let latest = match &reply {
            Ok(Edited::Done | Edited::Started(_)) => {
                self.l1.remove(query.key);
                self.evict_everywhere(query.tags, &began)
            }
            // Nothing changed, or a counter did, which has no copies.
            Ok(_) | Err(StoreError::Refused(_)) => None,
            Err(_) => {
                self.evict_in_doubt(query.tags);
                None
            }
        };
        Ok((reply?, latest))
    }

    /// Drops every key of a namespace, whose entries carry `tag`.
    pub(crate) async fn clear(self: &Arc<Self>, namespace: &Digest, tag: Tag) -> Result<(), StoreError> {
        self.require_l2().await?;
        let reply = self.breaker.observe(self.store.clear(namespace).await);
        match reply {
            Ok(()) => drop(self.evict_everywhere(&[tag], &self.ledger.ticket(self.clock.now()))),
            Err(_) => self.evict_in_doubt(&[tag]),
        }
        reply
    }

    /// Waits until the edits so far have gone as far as an invalidation would.
    pub(crate) async fn announce(self: &Arc<Self>) -> Invalidation {
        self.invalidate(&[]).await
    }

    /// Puts what an edit has just written in L1.
    pub(crate) fn keep<V: Payload>(&self, query: &Query<'_, V>, value: V, sealed: Sealed, latest: &Latest) {
        let Sealed { terms: Terms { life, tags, stamp }, born, revision, .. } = sealed;
        let provenance = Provenance::fetched(&latest.0, stamp, tags);
        if self.uses_l1(query.tiers) {
            self.l1.insert(query.key, &Arc::new(Entry { value, life, born, revision, provenance }), self.clock.now());
        }
    }

    /// The entry in a value that an edit found, if it is fresh and valid.
    pub(crate) async fn examine<V: Payload>(
        self: &Arc<Self>,
        query: &Query<'_, V>,
        value: Bytes,
    ) -> Result<Option<Arc<Entry<V>>>, StoreError> {
        let query = Query { tiers: super::Tiers::Latest, ..*query };
        let mut attempt = Attempt::new(self, &query, Aim::Look, None);
        let ticket = attempt.arrival;
        match attempt.open(value, &ticket).await {
            None if attempt.l2_failed => Err(unanswered()),
            hit => Ok(hit.filter(|hit| hit.freshness != Freshness::Stale).map(|hit| hit.entry)),
        }
    }

    /// Drops this node's copy of one entry, and frees its memory at once.
    pub(crate) fn drop_local(&self, key: &Key, tag: Tag) {
        self.evict_local(tag);
        self.l1.remove(key);
    }

    /// Drops everything in this node's L1.
    pub(crate) fn clear_local(&self) {
        self.evict_local(Tag::ALL);
        self.l1.clear();
    }

    /// The epoch of the log, as far as this node knows.
    #[cfg(feature = "kafka")]
    pub(crate) fn epoch(&self) -> crate::stamp::Epoch {
        self.ledger.place().0.epoch
    }

    /// Drops every node's L1 copies with `tag`.
    #[cfg(feature = "kafka")]
    pub(crate) fn outdate(&self, tag: Tag) {
        self.evict_everywhere(&[tag], &self.ledger.ticket(self.clock.now()));
    }

    fn evict_everywhere(&self, tags: &[Tag], began: &Ticket) -> Option<Latest> {
        let latest = self.ledger.written(tags, began).map(Latest);
        self.breaker.wake.notify_one();
        latest
    }

    /// For a write with no answer, which may have been carried out or may yet be.
    fn evict_in_doubt(self: &Arc<Self>, tags: &[Tag]) {
        let (engine, tags, began) = (self.clone(), tags.to_vec(), self.ledger.ticket(self.clock.now()));
        self.evict_everywhere(&tags, &began);
        let tick = self.ledger.mark(&[]);
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(async move {
            let _ = engine.progress.subscribe().wait_for(|progress| progress.delivered >= tick).await;
            tokio::time::sleep(STRAGGLE).await;
            engine.evict_everywhere(&tags, &began);
        }));
    }
}
