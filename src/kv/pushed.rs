//! The writes of a change feed: an untagged `set` with no lifetime, or a `delete`, of JSON that is
//! already encoded.

use bytes::Bytes;

use super::Error;
use super::item::{Deploy, Encoded, MAX_VALUE};
use super::scope::MAX_KEY;
use crate::cache::Cache;
use crate::engine::{Edit, Edited, Only, Terms};
use crate::envelope::Revision;
use crate::life::Life;
use crate::store::StoreError;
use crate::store::order::{Follow, Turn};
use crate::tag::Tag;

/// Whether they are within the limits.
pub(crate) fn check(key: &str, json: Option<&[u8]>) -> Result<(), Error> {
    Error::at_most(MAX_KEY, key.len(), "bytes in a key")?;
    Error::at_most(MAX_VALUE, json.map_or(0, <[u8]>::len), "bytes in a value")
}

impl Cache {
    /// Writes what has passed [`check`], if it is its `turn` or it has none. Returns the tag of the
    /// key's copies too.
    pub(crate) async fn push(
        &self,
        key: &str,
        json: Option<&Bytes>,
        turn: Option<Turn>,
    ) -> Result<(Edited, Tag), StoreError> {
        let (engine, scope) = (self.engine(), self.scope());
        let refused = |error: Error| StoreError::Refused(error.to_string());
        let spot = scope.spot(scope.name(key)).map_err(refused)?;
        let mut value = None;
        if let Some(json) = json {
            engine.stamp().await?;
            let revision = turn.map_or_else(Revision::new, |turn| Revision::derived(&[&turn.order.to_bytes(), json]));
            let payload = Encoded::new(json.clone(), true).map_err(refused)?.payload(Deploy::ANY, &engine.counters);
            let terms = Terms { life: Life::plain(None), tags: spot.tags.clone(), stamp: None };
            value = Some(engine.seal_as(revision, &spot.name.key, payload.await, terms).await?.bytes);
        }
        let edit = match (turn, value) {
            (Some(turn), value) => Edit::Follow(Follow { value, turn }),
            (None, Some(value)) => Edit::Set { value, ttl: None, only: Only::Always },
            (None, None) => Edit::Delete,
        };
        Ok((engine.edit(&spot.query(), edit).await?.0, spot.name.tag()))
    }
}
