//! L2 on Redis or Valkey: one server, Sentinel or Cluster.

mod address;
mod connection;
mod script;
mod wire;

use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;
use fred::types::config::Config;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tracing::Instrument;

use self::connection::{Connection, Line};
use self::script::Script;
use super::lease::{Acquire, Acquired, Holder, LEASE_TTL, Lease, NOTICE_TTL, Put, Release, Unleased};
use super::log::{Append, Cursor, MAX_MARKS, MAX_RECORDS, Marks, PAGE_RECORDS, Page, Pulse};
use super::{Reply, Store, StoreError};
use crate::error::BuildError;
use crate::key::Digest;
use crate::stamp::Epoch;
use crate::tag::Tag;

/// The most calls in flight. fred's own bound wedges the client when it overflows.
const MAX_CALLS: usize = 16_384;

pub(crate) struct Redis {
    config: Config,
    timeout: Duration,
    name: String,
    /// The marks, the stream and the members, in one hash slot.
    log: [Bytes; 3],
    commands: Line,
    /// A blocking read needs a connection of its own.
    tail: Line,
    calls: Semaphore,
    /// A key on the shard that last failed.
    suspect: Mutex<Option<Bytes>>,
}

impl Redis {
    /// Checks the URL and does not connect.
    pub(crate) fn new(url: &str, name: &str, timeout: Duration) -> Result<Self, BuildError> {
        Ok(Self {
            config: address::parse(url)?,
            timeout,
            name: name.to_owned(),
            log: ["marks", "log", "members"].map(|part| format!("ttc:{name}:{{{name}}}:{part}").into()),
            commands: Line::default(),
            tail: Line::default(),
            calls: Semaphore::new(MAX_CALLS),
            suspect: Mutex::default(),
        })
    }

    fn value_key(&self, key: &Digest) -> Bytes {
        format!("ttc:{}:{{{key}}}", self.name).into()
    }

    /// Runs a call on the current connection to the shard of `key`.
    async fn call(
        &self,
        operation: &str,
        key: &Bytes,
        call: impl AsyncFnOnce(&Connection) -> Result<Value, fred::error::Error>,
    ) -> Result<Value, StoreError> {
        let _permit =
            self.calls.try_acquire().map_err(|_| StoreError::Refused("too many calls to Redis at once".into()))?;
        let connection = self.commands.current()?;
        let span = tracing::debug_span!("cache.redis", cache = self.name, operation);
        let reply = call(&connection).instrument(span).await.map_err(StoreError::from);
        if let Err(StoreError::Unreachable(_)) = reply {
            *self.suspect.lock() = Some(key.clone());
        }
        reply
    }

    async fn eval(&self, script: &Script, keys: &[Bytes], args: &[Value]) -> Result<Value, StoreError> {
        self.call(script.name, &keys[0], async |connection| connection.eval(script, keys, args).await).await
    }

    async fn send(&self, command: &'static str, key: Bytes) -> Result<Value, StoreError> {
        let args = vec![Value::Bytes(key.clone())];
        self.call(command, &key, async |connection| connection.send(command, 0, args, Duration::ZERO).await).await
    }

    /// Runs one of the scripts that start with `entry.lua`.
    async fn on_entry<const N: usize>(
        &self,
        script: &Script,
        key: &Digest,
        lease: Option<Lease>,
        args: [Value; N],
    ) -> Result<Value, StoreError> {
        let value_key = self.value_key(key);
        let lease_key = [&value_key[..], b":lease"].concat().into();
        let lease = lease.map_or(wire::bytes(b"none"), |lease| wire::encoded(&Holder::Loading(lease)));
        let args: Vec<_> = [lease].into_iter().chain(args).collect();
        self.eval(script, &[value_key, lease_key], &args).await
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
        let connection = self.commands.connect(&self.config, self.timeout).await?;
        wire::pulse(connection.eval(&script::APPEND, &self.log, &args).await?).ok_or_else(wire::unexpected)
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
        let connection = self.tail.connect(&self.config, self.timeout).await?;
        // Redis ends a blocked read on its next timer tick, up to a second late at the lowest `hz`.
        let reply = connection.send("XREAD", 5, args, patience + Duration::from_secs(1)).await?;
        wire::page(reply, cursor).ok_or_else(wire::unexpected)
    }
}

impl Store for Redis {
    fn get<'a>(&'a self, key: &'a Digest) -> Reply<'a, Option<Bytes>> {
        Box::pin(async move {
            match self.send("GET", self.value_key(key)).await {
                Ok(Value::Null) => Ok(None),
                Ok(value) => Ok(Some(value.into_bytes().unwrap_or_default())),
                Err(StoreError::Refused(cause)) if cause.starts_with("WRONGTYPE") => Ok(Some(Bytes::new())),
                Err(error) => Err(error),
            }
        })
    }

    fn acquire<'a>(&'a self, key: &'a Digest, request: Acquire) -> Reply<'a, Acquired> {
        Box::pin(async move {
            let args = [wire::millis(LEASE_TTL), wire::revision(request.seen), wire::displace(request.displace)];
            let reply = self.on_entry(&script::ACQUIRE, key, Some(request.lease), args).await?;
            wire::acquired(reply).ok_or_else(wire::unexpected)
        })
    }

    fn renew<'a>(&'a self, key: &'a Digest, lease: Lease) -> Reply<'a, ()> {
        Box::pin(
            async move { self.on_entry(&script::RENEW, key, Some(lease), [wire::millis(LEASE_TTL)]).await.map(drop) },
        )
    }

    fn release<'a>(&'a self, key: &'a Digest, lease: Lease, how: Release) -> Reply<'a, ()> {
        Box::pin(async move {
            let notice =
                if how == Release::Abandoned { wire::bytes(&[]) } else { wire::encoded(&Holder::Released(how)) };
            let drop_value = wire::number(matches!(how, Release::Unshared(_)).into());
            self.on_entry(&script::RELEASE, key, Some(lease), [notice, wire::millis(NOTICE_TTL), drop_value])
                .await
                .map(drop)
        })
    }

    fn put<'a>(&'a self, key: &'a Digest, put: Put) -> Reply<'a, ()> {
        Box::pin(async move {
            let Unleased::Replace(seen) = put.unleased;
            let args = [Value::Bytes(put.value), wire::millis(put.ttl), wire::revision(seen)];
            self.on_entry(&script::PUT, key, put.lease, args).await.map(drop)
        })
    }

    fn append<'a>(&'a self, append: &'a Append) -> Reply<'a, Pulse> {
        Box::pin(async move { self.try_append(append).await.inspect_err(|_| self.close()) })
    }

    fn tail(&self, cursor: Cursor, patience: Duration) -> Reply<'_, Page> {
        Box::pin(async move { self.try_tail(cursor, patience).await.inspect_err(|_| self.tail.hang_up()) })
    }

    fn marks<'a>(&'a self, tags: &'a [Tag]) -> Reply<'a, Marks> {
        Box::pin(async move {
            let args: Vec<_> = tags.iter().map(|tag| wire::bytes(tag.as_bytes())).collect();
            wire::marks(self.eval(&script::MARKS, &self.log[..1], &args).await?, tags.len())
                .ok_or_else(wire::unexpected)
        })
    }

    fn probe(&self) -> Reply<'_, ()> {
        Box::pin(async move {
            let Some(key) = self.suspect.lock().take() else { return Ok(()) };
            self.send("EXISTS", key).await.map(drop).inspect_err(|_| self.commands.hang_up())
        })
    }

    fn close(&self) {
        self.commands.hang_up();
        self.tail.hang_up();
    }
}
