//! From a caller's key to an entry of the engine.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::item::{Deploy, Item};
use super::{Codec, Error};
use crate::cache::Cache;
use crate::engine::{Audience, Engine, Entry, Freshness, Home, Query, Source, Tiers};
use crate::key::{Digest, Key};
use crate::tag::{MAX_TAGS, Tag};

pub(super) const MAX_KEY: usize = 1024;

/// The reads that L1 can serve. See [`Cache::l1_methods`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMethod {
    /// `get` and `get_many`.
    Get,
    /// `has`.
    Has,
    /// `fetch`, memoized functions and records.
    Fetch,
}

/// The tiers that each [`ReadMethod`] uses.
pub(super) type Routes = [Tiers; 3];

/// Keeps equal names of different kinds apart. The numbers are part of the storage format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Value = 0,
    Memo = 1,
    Record = 2,
    List = 3,
    Namespace = 4,
}

/// What a call inherits from the handle that it was made on.
pub(crate) struct Scope<'a, C> {
    pub(super) cache: &'a Cache,
    pub(super) namespace: Option<&'a str>,
    pub(super) routes: Routes,
    pub(super) codec: &'a C,
}

/// A key in its scope. Making one takes no hashing, and no allocation unless it is long.
pub(crate) struct Name {
    pub(super) key: Key,
    kind: Kind,
    /// Where the caller's own text is in `key`. What follows it differs between deploys.
    label: Range<usize>,
    /// Why it cannot be used.
    pub(super) fault: Option<Error>,
}

/// Everything that a call needs to work on one entry.
pub(crate) struct Spot {
    pub(crate) engine: Arc<Engine>,
    pub(super) name: Name,
    /// The key's own tag, then its namespace's.
    pub(crate) tags: Vec<Tag>,
    pub(super) home: Home,
    pub(super) tiers: Tiers,
    pub(super) deploy: Deploy,
    decode: Box<dyn Fn(Bytes) -> Option<Item> + Send + Sync>,
}

impl<C: Codec> Scope<'_, C> {
    #[inline]
    pub(super) fn name_of(&self, kind: Kind, groups: &[&str], label: &str) -> Name {
        // The first field of a response's key has another length.
        let mut key = Key::default();
        key.push(&[kind as u8, self.namespace.is_some().into()]);
        self.namespace.iter().chain(groups).for_each(|field| key.push(field.as_bytes()));
        key.push(label.as_bytes());
        let end = key.as_bytes().len();
        Name { key, kind, label: end - label.len()..end, fault: None }
    }

    #[inline]
    pub(crate) fn name(&self, key: &str) -> Name {
        let fault = Error::at_most(MAX_KEY, key.len(), "bytes in a key").err();
        let mut name = self.name_of(Kind::Value, &[], if fault.is_none() { key } else { "" });
        name.fault = fault;
        name
    }

    /// The digest and the tag of this scope's namespace.
    pub(super) fn namespace_id(&self) -> Option<(Digest, Tag)> {
        let key = self.namespace.map(|_| self.name_of(Kind::Namespace, &[], "").key)?;
        Some((key.digest(), Tag::key(key.as_bytes())))
    }

    /// What `pick` makes of a fresh item in L1.
    #[inline]
    pub(super) fn peek<R>(
        &self,
        name: &mut Name,
        method: ReadMethod,
        pick: impl FnOnce(&Item) -> Option<R>,
    ) -> Option<R> {
        let engine = self.cache.engine();
        if !engine.uses_l1(self.routes[method as usize]) || name.fault.is_some() {
            return None;
        }
        let picked = engine.peek(&mut name.key, engine.clock.now(), |entry: &Entry<Item>, freshness, _| {
            (freshness == Some(Freshness::Fresh)).then(|| pick(&entry.value)).flatten()
        })??;
        engine.count_hit(Source::L1, Tiers::Both);
        name.trace("read", "L1");
        Some(picked)
    }

    /// For a call that writes. It may fill L1 unless the view is without it.
    pub(crate) fn spot(&self, name: Name) -> Result<Spot, Error> {
        if let Some(fault) = name.fault {
            return Err(fault);
        }
        let (namespace, deploy) = (self.namespace_id(), Deploy::of(&self.cache.shared().version));

        Ok(Spot {
            engine: self.cache.engine().clone(),
            tags: [name.tag()].into_iter().chain(namespace.map(|(_, tag)| tag)).collect(),
            home: Home {
                namespace: namespace.map(|(digest, _)| digest),
                editable: matches!(name.kind, Kind::Value | Kind::Memo),
            },
            tiers: if self.routes.contains(&Tiers::Latest) { Tiers::Latest } else { Tiers::Both },
            deploy,
            decode: Box::new(move |payload| Item::open(payload, deploy)),
            name,
        })
    }

    /// For a read of a `T`, which is decoded before it enters L1.
    pub(super) fn spot_for<T>(&self, name: Name, method: ReadMethod) -> Result<Spot, Error>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let (spot, codec) = (self.spot(name)?, self.codec.clone());
        let deploy = spot.deploy;
        let decode = move |payload| Item::open(payload, deploy).inspect(|item| drop(item.value::<T, C>(&codec)));
        Ok(Spot { tiers: self.routes[method as usize], decode: Box::new(decode), ..spot })
    }
}

impl Name {
    /// The tag that this name has in every deploy.
    pub(super) fn tag(&self) -> Tag {
        Tag::key(&self.key.as_bytes()[..self.label.end])
    }

    fn label(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.key.as_bytes()[self.label.clone()])
    }

    #[inline]
    pub(super) fn trace(&self, action: &'static str, outcome: &'static str) {
        tracing::debug!(kind = ?self.kind, key = ?self.label(), outcome, "cache {action}");
    }
}

impl Spot {
    pub(crate) fn query(&self) -> Query<'_, Item> {
        Query {
            key: &self.name.key,
            home: self.home,
            tags: &self.tags,
            tiers: self.tiers,
            audience: Audience::Anonymous,
            decode: &*self.decode,
        }
    }

    /// Every tag of an entry here that the application gave `named`.
    pub(super) fn tags_with(&self, named: impl IntoIterator<Item = Tag>) -> Result<Vec<Tag>, Error> {
        let mut tags: Vec<_> = named.into_iter().collect();
        tags.sort_unstable();
        tags.dedup();
        // Room for the key's and the namespace's.
        Error::at_most(MAX_TAGS - 2, tags.len(), "tags on a value")?;
        Ok([&self.tags[..], &tags].concat())
    }

    /// The value in `entry`, whose weight grows if this is the first call to decode it.
    pub(super) fn value<T, C>(&self, entry: &Arc<Entry<Item>>, codec: &C) -> Result<Option<Arc<T>>, Error>
    where
        T: DeserializeOwned + Send + Sync + 'static,
        C: Codec,
    {
        let was_decoded = entry.value.is_decoded();
        let value = entry.value.value(codec);
        if !was_decoded && entry.value.is_decoded() {
            self.engine.reweigh(&self.name.key, entry);
        }
        value
    }
}
