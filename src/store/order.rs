//! Writes that follow a log which many nodes read, each at its own pace.
#![cfg_attr(not(feature = "kafka"), allow(dead_code, reason = "Kafka is the only log that a feed follows"))]

use std::time::Duration;

use bytes::Bytes;

use crate::stamp::Epoch;

/// How long a store remembers the [`Order`] of a key's last write, or delete. That is enough
/// because a node only writes what was the log's last word a shorter time ago.
pub(crate) const ORDER_TTL: Duration = Duration::from_secs(60);

/// A record's place in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    /// Offsets compare only within a lane.
    pub(crate) lane: i64,
    pub(crate) offset: i64,
    /// The record's own timestamp, which decides between lanes.
    pub(crate) time: i64,
}

impl Order {
    /// Limits each part to what is exact as a Lua number.
    pub(crate) fn new(lane: i64, offset: i64, time: i64) -> Self {
        let [lane, offset, time] = [lane, offset, time].map(|part| part.clamp(0, 1 << 53));
        Self { lane, offset, time }
    }

    /// `follow.lua` has the same rule.
    pub(crate) fn is_before(self, other: Self) -> bool {
        if self.lane == other.lane {
            self.offset < other.offset
        } else {
            (self.time, self.lane) < (other.time, other.lane)
        }
    }

    pub(crate) fn to_bytes(self) -> [u8; 24] {
        let parts = [self.lane, self.offset, self.time].map(|part| (part as f64).to_be_bytes());
        std::array::from_fn(|index| parts[index / 8][index % 8])
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([lane, offset, time], []) = bytes.as_chunks() else { return None };
        let [lane, offset, time] = [lane, offset, time].map(|part| f64::from_be_bytes(*part) as i64);
        Some(Self::new(lane, offset, time))
    }
}

/// When a write that follows a log applies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    /// It must not be before that of the key's last write.
    pub(crate) order: Order,
    /// Unless that was this one, which the writer has found not to be in the log.
    pub(crate) despite: Option<Order>,
    /// A store in another epoch may have forgotten later writes. A cluster cannot check this.
    pub(crate) epoch: Epoch,
}

/// Sets a value with no end to its lifetime, or deletes it. The same record must give the same
/// revision on every node.
#[derive(Clone, Debug)]
pub(crate) struct Follow {
    pub(crate) value: Option<Bytes>,
    pub(crate) turn: Turn,
}

/// How a [`Follow`] ended, unless it replaced or removed a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Followed {
    /// It applied, to a key with no value.
    Vacant,
    /// Another node had done it.
    Same,
    /// Nothing changed: the key's last write was this later one.
    Behind(Order),
    /// Nothing changed.
    OtherEpoch,
}
