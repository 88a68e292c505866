//! Writes that follow a log, to entries outside any namespace.

use std::sync::atomic::Ordering::Relaxed;

use fred::types::Value;

use super::{Redis, script, wire};
use crate::key::Digest;
use crate::store::StoreError;
use crate::store::edit::Edited;
use crate::store::order::{Follow, Followed, ORDER_TTL, Order};

impl Redis {
    pub(super) async fn try_follow(&self, key: &Digest, Follow { value, turn }: Follow) -> Result<Edited, StoreError> {
        let name = self.key(key, "");
        let [lease, order] = [":lease", ":order"].map(|suffix| [&name[..], suffix.as_bytes()].concat().into());
        let keys = [name, lease, order, self.log[0].clone()];
        let args = [
            Value::Bytes(value.unwrap_or_default()),
            wire::bytes(&turn.order.to_bytes()),
            turn.despite.map_or(wire::bytes(&[]), |order| wire::bytes(&order.to_bytes())),
            wire::millis(ORDER_TTL),
            wire::number(turn.epoch.0),
        ];
        // The URL does not tell, since a plain one may lead to a cluster.
        if !self.is_sharded.load(Relaxed) {
            match self.eval(&script::FOLLOW, &keys, &args).await {
                Err(StoreError::Refused(cause)) if cause.starts_with("CROSSSLOT") => {
                    self.is_sharded.store(true, Relaxed)
                }
                reply => return followed(reply?).ok_or_else(wire::unexpected),
            }
        }
        followed(self.eval(&script::FOLLOW, &keys[..3], &args).await?).ok_or_else(wire::unexpected)
    }
}

fn followed(reply: Value) -> Option<Edited> {
    let mut parts = reply.into_array().into_iter();
    Some(Edited::Followed(match parts.next()?.as_u64()? {
        0 => return Some(Edited::Done),
        1 => Followed::Vacant,
        2 => Followed::Same,
        3 => Followed::Behind(Order::from_bytes(&parts.next()?.into_bytes()?)?),
        _ => Followed::OtherEpoch,
    }))
}
