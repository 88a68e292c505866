//! Reads that never load.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::item::Item;
use super::scope::{Name, Scope, Spot};
use super::{Codec, Error, Lifetime, ReadMethod, Source, together};
use crate::engine::{Edit, Edited, Entry};

/// A value as L2 has it now.
pub(super) struct Stored {
    pub(super) left: Lifetime,
    pub(super) size: usize,
}

impl<C: Codec> Scope<'_, C> {
    #[inline]
    pub(super) async fn get<T>(&self, key: &str) -> Result<Option<Arc<T>>, Error>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let mut name = self.name(key);
        match self.peek(&mut name, ReadMethod::Get, Item::ready) {
            Some(value) => Ok(value),
            // Boxed, so that a hit does not carry the state of a lookup.
            None => Box::pin(self.look_up(name)).await,
        }
    }

    async fn look_up<T>(&self, name: Name) -> Result<Option<Arc<T>>, Error>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let spot = self.spot_for::<T>(name, ReadMethod::Get)?;
        spot.look().await?.map_or(Ok(None), |entry| spot.value(&entry, self.codec))
    }

    pub(super) async fn get_many<T>(&self, keys: Vec<String>) -> Result<Vec<Option<Arc<T>>>, Error>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        together(keys.iter().map(|key| self.get(key)).collect()).await.into_iter().collect()
    }

    pub(super) async fn has(&self, key: &str) -> Result<bool, Error> {
        let mut name = self.name(key);
        if let Some(is_value) = self.peek(&mut name, ReadMethod::Has, |item| Some(item.is_value())) {
            return Ok(is_value);
        }
        let mut spot = self.spot(name)?;
        spot.tiers = self.routes[ReadMethod::Has as usize];
        Ok(Box::pin(spot.look()).await?.is_some_and(|entry| entry.value.is_value()))
    }

    pub(super) async fn stored(&self, key: &str) -> Result<Option<Stored>, Error> {
        let spot = self.spot(self.name(key))?;
        let Edited::Found(bytes, left) = spot.edit(Edit::Inspect).await? else { return Ok(None) };
        let size = bytes.len();
        Ok(spot.examine(bytes).await?.map(|entry| {
            // L2 holds a loaded value for its stale windows too.
            let fresh = entry.life.fresh.saturating_sub(entry.age(spot.engine.clock.now()));
            let left = left.map(|left: Duration| if entry.stamp().is_some() { left.min(fresh) } else { left });
            Stored { left: left.map_or(Lifetime::Forever, Lifetime::For), size }
        }))
    }
}

impl Spot {
    async fn look(&self) -> Result<Option<Arc<Entry<Item>>>, Error> {
        let hit = self.engine.look_surely(&self.query()).await.inspect_err(|_| self.name.trace("read", "failed"))?;
        match &hit {
            Some(hit) => self.count(hit.source.into()),
            None => {
                self.engine.count_l1_miss(self.tiers);
                self.name.trace("read", "absent");
            }
        }
        Ok(hit.map(|hit| hit.entry))
    }

    /// Counts a read that was answered from `source`.
    pub(super) fn count(&self, source: Source) {
        use crate::engine::Source as Tier;
        match source {
            Source::L1 => self.engine.count_hit(Tier::L1, self.tiers),
            Source::L2 => self.engine.count_hit(Tier::L2, self.tiers),
            Source::Collapsed => self.engine.count_hit(Tier::Collapsed, self.tiers),
            Source::Loader => self.engine.count_l1_miss(self.tiers),
            Source::Stale => self.engine.counters.count(crate::counters::Count::Stale),
        }
        self.name.trace("read", source.name());
    }
}
