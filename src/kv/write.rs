//! What every write in place shares, and the writes that take no options.

use std::sync::Arc;

use bytes::Bytes;

use super::item::Item;
use super::scope::{Name, Scope, Spot};
use super::{Codec, Error, Lifetime, together};
use crate::engine::{Consistency, Edit, Edited, Engine, Entry, Invalidation, Only, Terms};
use crate::envelope::{self, Revision};
use crate::life::Life;

/// How often a write starts again because the value changed while it was being judged.
pub(super) const TRIES: usize = 16;

pub(super) fn contended() -> Error {
    Error::unavailable("the key keeps changing")
}

/// Waits until other nodes have been told of the edits so far.
pub(super) async fn announce(engine: &Arc<Engine>) -> Result<(), Error> {
    match engine.announce().await {
        Invalidation::Applied => Ok(()),
        Invalidation::Pending => Err(Error::unavailable("the write was applied, but other nodes do not know yet")),
    }
}

/// The same for a claim or a new counter. Its caller cannot ask again for the outcome, so it is
/// withheld only where every node must have been told.
pub(super) async fn announce_creation(engine: &Arc<Engine>) -> Result<(), Error> {
    announce(engine).await.or_else(|error| match engine.settings.consistency {
        Consistency::Prompt => Ok(()),
        Consistency::Confirmed => Err(error),
    })
}

/// Deletes each of `spots`, even if the future is dropped once it has been polled.
pub(super) async fn delete(engine: &Arc<Engine>, spots: Vec<Arc<Spot>>) -> Result<(), Error> {
    let deleted = engine.uninterrupted(together(spots.into_iter().map(Spot::delete).collect())).await?;
    deleted.into_iter().collect::<Result<(), _>>()?;
    announce(engine).await
}

impl<C: Codec> Scope<'_, C> {
    pub(super) async fn delete(&self, names: Vec<Name>) -> Result<(), Error> {
        let spots = names.into_iter().map(|name| self.spot(name).map(Arc::new)).collect::<Result<_, _>>()?;
        delete(self.cache.engine(), spots).await
    }

    pub(super) async fn touch(&self, key: &str, lifetime: Lifetime) -> Result<bool, Error> {
        let (engine, spot, life) = (self.cache.engine(), self.spot(self.name(key))?, lifetime.life()?);
        let is_there = engine.uninterrupted(spot.touch(life)).await??;
        if is_there {
            announce(engine).await?;
        }
        Ok(is_there)
    }

    pub(super) async fn clear(&self) -> Result<(), Error> {
        let Some((namespace, tag)) = self.namespace_id() else { return Ok(()) };
        let (engine, owned) = (self.cache.engine(), self.cache.engine().clone());
        let cleared = engine.uninterrupted(async move {
            let cleared = owned.clear(&namespace, tag).await;
            // The mark defeats loads that hold no lease, and outlasts an outage.
            drop(owned.invalidate(&[tag]));
            owned.evict_local(tag);
            cleared
        });
        cleared.await??;
        tracing::debug!(namespace = ?self.namespace, "cache clear");
        announce(engine).await
    }
}

impl Spot {
    pub(super) async fn edit(&self, edit: Edit) -> Result<Edited, Error> {
        Ok(self.engine.edit(&self.query(), edit).await?.0)
    }

    /// The entry in `bytes`, if a reader would find a value there.
    pub(super) async fn examine(&self, bytes: Bytes) -> Result<Option<Arc<Entry<Item>>>, Error> {
        Ok(self.engine.examine(&self.query(), bytes).await?.filter(|entry| entry.value.is_value()))
    }

    /// For a write that failed. Its caller holds the old value to be out of date, so a loaded one is
    /// invalidated: here at once, and elsewhere when L2 is back.
    pub(crate) fn disown(&self) {
        drop(self.engine.invalidate(&[self.name.tag()]));
        self.engine.evict_local(self.name.tag());
    }

    async fn delete(self: Arc<Self>) -> Result<(), Error> {
        let deleted = self.edit(Edit::Delete).await.inspect_err(|_| self.disown());
        self.name.trace("delete", if deleted.is_ok() { "done" } else { "failed" });
        deleted.map(drop)
    }

    /// An envelope has its lifetime inside, so it is written again, unless it changes meanwhile.
    async fn touch(self, life: Life) -> Result<bool, Error> {
        let mut edit = Edit::Expire { ttl: life.span() };
        for _ in 0..TRIES {
            let is_rewrite = matches!(edit, Edit::Set { .. });
            let bytes = match self.edit(edit).await? {
                // It lost to a set or a touch, which would have replaced this lifetime anyway.
                Edited::Found(bytes, _) if is_rewrite && envelope::is_unstamped(&bytes) => return Ok(true),
                Edited::Found(bytes, _) => bytes,
                outcome => {
                    self.name.trace("touch", if outcome == Edited::Done { "done" } else { "absent" });
                    return Ok(outcome == Edited::Done);
                }
            };
            let (Some(revision), Some(entry)) = (Revision::of(&bytes), self.examine(bytes).await?) else {
                return Ok(false);
            };
            edit = if matches!(entry.value.content, super::item::Content::Count(_)) {
                Edit::Expire { ttl: life.span() }
            } else {
                let terms = Terms { life, tags: entry.tags().to_vec(), stamp: entry.stamp() };
                let sealed = self.engine.seal(&self.name.key, entry.value.payload.clone(), terms).await?;
                Edit::Set { value: sealed.bytes, ttl: life.span(), only: Only::Unchanged(revision) }
            };
        }
        Err(contended())
    }
}
