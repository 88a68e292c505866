//! Writes that follow a log. `follow.lua` does the same on Redis.

use bytes::Bytes;

use super::edit::NEVER;
use super::values::{Place, Values};
use crate::clock::Moment;
use crate::envelope::Revision;
use crate::key::Digest;
use crate::store::StoreError;
use crate::store::edit::Edited;
use crate::store::order::{Follow, Followed, ORDER_TTL, Order};

impl Values {
    /// The epoch plays no part: this store cannot lose its data and go on.
    pub(super) fn follow(&mut self, at: Place, follow: Follow, now: Moment) -> Result<Edited, StoreError> {
        let Follow { value, turn } = follow;
        let mut beside = at;
        beside.key = Digest::of(&[&at.key.as_bytes()[..], b":order"].concat());
        let last = self.get(beside, now).and_then(|bytes| Order::from_bytes(&bytes));
        let revision = self.get(at, now).and_then(|current| Revision::of(&current));
        if revision == value.as_deref().and_then(Revision::of) && (revision.is_some() || last == Some(turn.order)) {
            return Ok(Edited::Followed(Followed::Same));
        }
        if let Some(last) = last.filter(|last| turn.order.is_before(*last) && Some(*last) != turn.despite) {
            return Ok(Edited::Followed(Followed::Behind(last)));
        }
        self.overwrite(at, value, NEVER)?;
        self.overwrite(beside, Some(Bytes::copy_from_slice(&turn.order.to_bytes())), now + ORDER_TTL)?;
        Ok(if revision.is_some() { Edited::Done } else { Edited::Followed(Followed::Vacant) })
    }
}
