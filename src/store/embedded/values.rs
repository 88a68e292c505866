//! The embedded store's values and leases.

#[cfg(test)]
pub(super) mod faults;

use std::time::Duration;

use bytes::Bytes;
use lru::LruCache;

use crate::clock::Moment;
use crate::envelope::Revision;
use crate::key::{Address, Digest};
use crate::store::StoreError;
use crate::store::lease::{Acquire, Acquired, Displace, Holder, LEASE_TTL, Lease, NOTICE_TTL, Put, Release, Unleased};

/// What a key costs besides its value.
const OVERHEAD: u64 = 192;

/// Stands for a cache name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Space(pub(super) usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    space: Space,
    pub(super) key: Digest,
    /// The token of its namespace. Clearing drops the token, which leaves the keys to the LRU.
    token: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Value(Place),
    Lease(Place),
    Namespace(Space, Digest),
}

#[cfg_attr(test, derive(Clone))]
enum Content {
    Value(Bytes),
    Holder(Holder),
    Token(u64),
}

impl Content {
    fn cost(&self) -> u64 {
        match self {
            Self::Value(value) => OVERHEAD + value.len() as u64,
            Self::Holder(_) | Self::Token(_) => OVERHEAD,
        }
    }
}

/// Plain LRU, because an admission policy could refuse a lease or a claim.
pub(super) struct Values {
    keys: LruCache<Name, (Content, Moment)>,
    bytes: u64,
    max_bytes: u64,
    last_token: u64,
}

impl Values {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { keys: LruCache::unbounded(), bytes: 0, max_bytes, last_token: 0 }
    }

    pub(super) fn locate(&mut self, space: Space, address: &Address, now: Moment) -> Place {
        let token = address.namespace.map_or(0, |namespace| {
            let name = Name::Namespace(space, namespace);
            if let Some(Content::Token(token)) = self.read(name, now) {
                return *token;
            }
            self.last_token += 1;
            self.write(name, Content::Token(self.last_token), now + Duration::MAX);
            self.last_token
        });
        Place { space, key: address.key, token }
    }

    pub(super) fn clear(&mut self, space: Space, namespace: Digest) {
        self.remove(Name::Namespace(space, namespace));
    }

    pub(super) fn get_with_deadline(&mut self, at: Place, now: Moment) -> Option<(Bytes, Moment)> {
        Some((self.get(at, now)?, self.keys.peek(&Name::Value(at))?.1))
    }

    /// Writes or removes a value, and voids its lease.
    pub(super) fn overwrite(&mut self, at: Place, value: Option<Bytes>, expires: Moment) -> Result<(), StoreError> {
        match value.map(Content::Value) {
            Some(content) if content.cost() > self.max_bytes => {
                return Err(StoreError::Refused("the value is larger than the embedded store".into()));
            }
            Some(content) => self.write(Name::Value(at), content, expires),
            None => self.remove(Name::Value(at)),
        }
        self.remove(Name::Lease(at));
        Ok(())
    }

    pub(super) fn get(&mut self, at: Place, now: Moment) -> Option<Bytes> {
        match self.read(Name::Value(at), now)? {
            Content::Value(value) => Some(value.clone()),
            _ => None,
        }
    }

    pub(super) fn acquire(&mut self, at: Place, request: Acquire, now: Moment) -> Acquired {
        if let Some(value) = self.other_than(at, request.seen, now) {
            return Acquired::Value(value);
        }
        match (self.holder(at, now), request.displace) {
            (None, _) | (Some(Holder::Released(_)), Displace::Notice) => {}
            (Some(holder), Displace::Holder(unwanted)) if holder == unwanted => {}
            (Some(holder), _) => return Acquired::Occupied(holder),
        }
        self.hold(at, Holder::Loading(request.lease), LEASE_TTL, now);
        Acquired::Granted
    }

    pub(super) fn renew(&mut self, at: Place, lease: Lease, now: Moment) {
        if self.end_lease(at, lease, now) {
            self.hold(at, Holder::Loading(lease), LEASE_TTL, now);
        }
    }

    pub(super) fn release(&mut self, at: Place, lease: Lease, how: Release, now: Moment) {
        if !self.end_lease(at, lease, now) || how == Release::Abandoned {
            return;
        }
        if let Release::Unshared(_) = how {
            self.remove(Name::Value(at));
        }
        self.hold(at, Holder::Released(how), NOTICE_TTL, now);
    }

    pub(super) fn put(&mut self, at: Place, put: Put, now: Moment) {
        let allowed = put.lease.is_some_and(|lease| self.end_lease(at, lease, now))
            || match put.unleased {
                Unleased::Replace(seen) => self.other_than(at, seen, now).is_none(),
                Unleased::Discard => false,
            };
        if allowed {
            self.write(Name::Value(at), Content::Value(put.value), now + put.ttl);
        }
    }

    fn other_than(&mut self, at: Place, seen: Option<Revision>, now: Moment) -> Option<Bytes> {
        self.get(at, now).filter(|value| Revision::of(value).is_some_and(|found| Some(found) != seen))
    }

    fn holder(&mut self, at: Place, now: Moment) -> Option<Holder> {
        match self.read(Name::Lease(at), now)? {
            Content::Holder(holder) => Some(*holder),
            _ => None,
        }
    }

    fn hold(&mut self, at: Place, holder: Holder, ttl: Duration, now: Moment) {
        self.write(Name::Lease(at), Content::Holder(holder), now + ttl);
    }

    /// Whether `lease` was still held.
    fn end_lease(&mut self, at: Place, lease: Lease, now: Moment) -> bool {
        let held = self.holder(at, now) == Some(Holder::Loading(lease));
        if held {
            self.remove(Name::Lease(at));
        }
        held
    }

    fn read(&mut self, name: Name, now: Moment) -> Option<&Content> {
        if self.keys.peek(&name)?.1 <= now {
            self.remove(name);
        }
        self.keys.get(&name).map(|(content, _)| content)
    }

    fn write(&mut self, name: Name, content: Content, expires: Moment) {
        self.remove(name);
        if content.cost() > self.max_bytes {
            return;
        }
        self.bytes += content.cost();
        self.keys.put(name, (content, expires));
        while self.bytes > self.max_bytes
            && let Some((_, (oldest, _))) = self.keys.pop_lru()
        {
            self.bytes -= oldest.cost();
        }
    }

    fn remove(&mut self, name: Name) {
        if let Some((content, _)) = self.keys.pop(&name) {
            self.bytes -= content.cost();
        }
    }
}
