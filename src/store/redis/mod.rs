//! L2 on Redis or Valkey: one server, Sentinel or Cluster.

mod address;
mod client;
mod connection;
mod entry;
mod follow;
mod gather;
mod line;
mod lookup;
#[cfg(any(test, fuzzing))]
pub(crate) mod probes;
mod request;
mod script;
mod sentinels;
mod session;
mod shards;
#[cfg(feature = "tls")]
mod tls;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;
use tracing::{Instrument, Span};

use self::client::Client;
use self::request::Request;
use self::script::Script;
use super::edit::{Edit, Edited};
use super::lease::{Acquire, Acquired, Holder, LEASE_TTL, Lease, NOTICE_TTL, Put, Release, Unleased};
use super::log::{Append, Cursor, MAX_MARKS, MAX_RECORDS, Marks, PAGE_RECORDS, Page, Pulse};
use super::{Reply, Store, StoreError};
use crate::error::BuildError;
use crate::key::{Address, Digest};
use crate::stamp::Epoch;
use crate::tag::Tag;

/// Clones share everything. A batch of calls takes one to its own task.
#[derive(Clone)]
pub(crate) struct Redis {
    client: Arc<Client>,
    lookups: Arc<lookup::Lookups>,
    name: Arc<str>,
    /// The marks, the stream and the members, in one hash slot.
    log: [Bytes; 3],
    batches: Arc<follow::Batches>,
}

impl Redis {
    /// Checks the URL and does not connect.
    pub(crate) fn new(url: &str, name: &str, timeout: Duration) -> Result<Self, BuildError> {
        Ok(Self {
            client: Client::new(address::parse(url)?, timeout).into(),
            lookups: Arc::default(),
            name: name.into(),
            log: ["marks", "log", "members"].map(|part| format!("ttc:{name}:{{{name}}}:{part}").into()),
            batches: Arc::default(),
        })
    }

    fn span(&self, operation: &str) -> Span {
        tracing::debug_span!("cache.redis", cache = &*self.name, operation)
    }

    /// Sends a request to the shard of `key`.
    async fn call(&self, operation: &str, key: &Bytes, request: Request) -> Result<Value, StoreError> {
        self.client
            .call(async |session| session.shards.call(key, &request).await)
            .instrument(self.span(operation))
            .await
    }

    async fn eval(&self, script: &Script, keys: &[Bytes], args: &[Value]) -> Result<Value, StoreError> {
        self.call(script.name, &keys[0], Request::script(script, keys, args)).await
    }

    async fn try_append(&self, append: &Append) -> Result<Pulse, StoreError> {
        let change = &append.change;
        let marks: Vec<u8> = change.marks.iter().flat_map(Tag::as_bytes).copied().collect();
        let args = [
            wire::number(Epoch::random().0),
            wire::number(append.known.epoch.0),
            wire::number(append.known.position.0),
            if change.is_empty() { wire::bytes(&[]) } else { wire::encoded(change) },
            Value::Bytes(marks.into()),
            wire::number(MAX_MARKS as u64),
            wire::number(MAX_RECORDS as u64),
            wire::encoded(&change.author),
            wire::number(append.membership.map_or(0, |member| member.applied.0)),
            append.membership.map_or(wire::number(0), |member| wire::millis(member.lease)),
        ];
        let request = Request::script(&script::APPEND, &self.log, &args).if_unloaded(wire::number(1));
        wire::pulse(self.client.append(&request).await?).ok_or_else(wire::unexpected)
    }

    async fn try_tail(&self, cursor: Cursor, patience: Duration) -> Result<Page, StoreError> {
        let args = vec![
            "COUNT".into(),
            wire::number(PAGE_RECORDS as u64),
            "BLOCK".into(),
            wire::millis(patience),
            "STREAMS".into(),
            Value::Bytes(self.log[1].clone()),
            format!("{}-{}", cursor.0, cursor.1).into(),
        ];
        let reply = self.client.session()?.tail(&Request::new("XREAD", args), patience).await?;
        wire::page(reply, cursor).ok_or_else(wire::unexpected)
    }
}

impl Store for Redis {
    fn get<'a>(&'a self, key: &'a Address) -> Reply<'a, Option<Bytes>> {
        Box::pin(self.try_get(key))
    }

    fn acquire<'a>(&'a self, key: &'a Address, request: Acquire) -> Reply<'a, Acquired> {
        Box::pin(async move {
            let args = [wire::millis(LEASE_TTL), wire::revision(request.seen), wire::displace(request.displace)];
            let reply = self.on_entry(&script::ACQUIRE, key, Some(request.lease), args).await?;
            wire::acquired(reply).ok_or_else(wire::unexpected)
        })
    }

    fn renew<'a>(&'a self, key: &'a Address, lease: Lease) -> Reply<'a, ()> {
        Box::pin(
            async move { self.on_entry(&script::RENEW, key, Some(lease), [wire::millis(LEASE_TTL)]).await.map(drop) },
        )
    }

    fn release<'a>(&'a self, key: &'a Address, lease: Lease, how: Release) -> Reply<'a, ()> {
        Box::pin(async move {
            let notice =
                if how == Release::Abandoned { wire::bytes(&[]) } else { wire::encoded(&Holder::Released(how)) };
            let drop_value = wire::number(matches!(how, Release::Unshared(_)).into());
            self.on_entry(&script::RELEASE, key, Some(lease), [notice, wire::millis(NOTICE_TTL), drop_value])
                .await
                .map(drop)
        })
    }

    fn put<'a>(&'a self, key: &'a Address, put: Put) -> Reply<'a, ()> {
        Box::pin(async move {
            let (unleased, seen) = match put.unleased {
                Unleased::Replace(seen) => (1, seen),
                Unleased::Discard => (0, None),
            };
            let args = [Value::Bytes(put.value), wire::millis(put.ttl), wire::number(unleased), wire::revision(seen)];
            self.on_entry(&script::PUT, key, put.lease, args).await.map(drop)
        })
    }

    fn edit<'a>(&'a self, key: &'a Address, edit: Edit) -> Reply<'a, Edited> {
        Box::pin(self.try_edit(key, edit))
    }

    fn clear<'a>(&'a self, namespace: &'a Digest) -> Reply<'a, ()> {
        Box::pin(self.try_clear(namespace))
    }

    fn append<'a>(&'a self, append: &'a Append) -> Reply<'a, Pulse> {
        Box::pin(self.try_append(append))
    }

    fn tail(&self, cursor: Cursor, patience: Duration) -> Reply<'_, Page> {
        Box::pin(self.try_tail(cursor, patience))
    }

    fn marks<'a>(&'a self, tags: &'a [Tag]) -> Reply<'a, Marks> {
        Box::pin(async move {
            let args: Vec<_> = tags.iter().map(|tag| wire::bytes(tag.as_bytes())).collect();
            let request = Request::script(&script::MARKS, &self.log[..1], &args);
            let reply = self.client.call(async |session| Ok(session.send_to_log(&request).await?));
            let reply = reply.instrument(self.span(script::MARKS.name)).await?;
            wire::marks(reply, tags.len()).ok_or_else(wire::unexpected)
        })
    }

    fn probe(&self) -> Reply<'_, ()> {
        Box::pin(async { self.client.session()?.probe().await })
    }

    fn close(&self) {
        self.client.close();
    }
}
