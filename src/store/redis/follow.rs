//! Writes that follow a log, to entries outside any namespace. A replay makes very many, so those
//! that start together share one call of the script, except on a cluster.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use fred::types::Value;

use super::gather::Gather;
use super::{Redis, script, wire};
use crate::key::Digest;
use crate::store::StoreError;
use crate::store::edit::Edited;
use crate::store::order::{Follow, Followed, ORDER_TTL, Order};

/// The most writes in one call. Redis does nothing else for that millisecond.
const BATCH: usize = 128;

type Write = (Digest, Follow);

pub(super) struct Batches {
    /// Deletes, and sets. After a delete, Redis would take a value beyond `maxmemory`.
    waiting: [Gather<Write, Edited>; 2],
    /// Whether Redis has refused keys of several slots. A plain URL may lead to a cluster too.
    is_sharded: AtomicBool,
}

impl Default for Batches {
    fn default() -> Self {
        Self { waiting: [Gather::new(BATCH), Gather::new(BATCH)], is_sharded: false.into() }
    }
}

impl Redis {
    pub(super) async fn try_follow(&self, key: &Digest, follow: Follow) -> Result<Edited, StoreError> {
        let write = (*key, follow);
        if !self.batches.is_sharded.load(Relaxed) {
            match self.follow_with_others(write.clone()).await {
                Err(StoreError::Refused(cause)) if cause.starts_with("CROSSSLOT") => {
                    self.batches.is_sharded.store(true, Relaxed);
                }
                outcome => return outcome,
            }
        }
        self.follow_all(vec![write], None).await?.pop().ok_or_else(wire::unexpected)
    }

    async fn follow_with_others(&self, write: Write) -> Result<Edited, StoreError> {
        let batches = &self.batches.waiting[usize::from(write.1.value.is_some())];
        let sender = || {
            let redis = self.clone();
            async move |writes| redis.follow_all(writes, Some(&redis.log[0])).await
        };
        batches.join(write, sender).await
    }

    async fn follow_all(&self, writes: Vec<Write>, marks: Option<&Bytes>) -> Result<Vec<Edited>, StoreError> {
        let (mut keys, mut args) = (Vec::new(), vec![wire::millis(ORDER_TTL)]);
        for (key, Follow { value, turn }) in writes {
            let name = self.key(&key, "");
            let [lease, order] = [":lease", ":order"].map(|suffix| [&name[..], suffix.as_bytes()].concat().into());
            keys.extend([name, lease, order]);
            args.extend([
                Value::Bytes(value.unwrap_or_default()),
                wire::bytes(&turn.order.to_bytes()),
                turn.despite.map_or(wire::bytes(&[]), |order| wire::bytes(&order.to_bytes())),
                wire::number(turn.epoch.0),
            ]);
        }
        keys.extend(marks.cloned());
        let reply = self.eval(&script::FOLLOW, &keys, &args).await?;
        reply.into_array().into_iter().skip(1).map(followed).collect::<Option<_>>().ok_or_else(wire::unexpected)
    }
}

fn followed(outcome: Value) -> Option<Edited> {
    Some(Edited::Followed(match outcome {
        Value::Integer(0) => return Some(Edited::Done),
        Value::Integer(1) => Followed::Vacant,
        Value::Integer(2) => Followed::Same,
        Value::Integer(_) => Followed::OtherEpoch,
        later => Followed::Behind(Order::from_bytes(&later.into_bytes()?)?),
    }))
}
