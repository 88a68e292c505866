//! The application's own changes to the embedded store's values.

use std::time::Duration;

use bytes::Bytes;

use super::values::{Place, Values};
use crate::clock::Moment;
use crate::envelope::{self, Revision};
use crate::store::StoreError;
use crate::store::edit::{Edit, Edited, Only};
use crate::tally;

pub(super) const NEVER: Moment = Moment(i64::MAX);

impl Values {
    pub(super) fn edit(&mut self, at: Place, edit: Edit, now: Moment) -> Result<Edited, StoreError> {
        let end = |ttl: Option<Duration>| ttl.map_or(NEVER, |ttl| now + ttl);
        let found = self.get_with_deadline(at, now);
        let (current, ends) = found.clone().unwrap_or((Bytes::new(), now));
        let (revision, count) = (Revision::of(&current), tally::open(&current, &at.key));
        let applies = |only| match only {
            Only::Always => true,
            Only::Vacant(judged) => revision.is_none() || revision == judged,
            Only::Occupied(judged) => {
                count.is_some() || envelope::is_unstamped(&current) || (revision.is_some() && revision == judged)
            }
            Only::Unchanged(judged) => revision == Some(judged),
        };
        let (value, expires, outcome) = match edit {
            Edit::Follow(follow) => return self.follow(at, follow, now),
            Edit::Delete => (None, now, Edited::Done),
            Edit::Set { value, ttl, only } if applies(only) => (Some(value), end(ttl), Edited::Done),
            Edit::Expire { ttl } if count.is_some() => (Some(current), end(ttl), Edited::Done),
            Edit::Add { amount, ttl, seed } if count.is_some() || applies(Only::Vacant(seed.map(|it| it.revision))) => {
                let base = count.or(revision.and(seed).and_then(|seed| seed.count));
                let Some(sum) = base.unwrap_or(0).checked_add(amount) else { return Ok(Edited::Overflow) };
                let outcome = if count.is_some() { Edited::Counted(sum) } else { Edited::Started(sum) };
                (Some(tally::seal(&at.key, sum)), if base.is_some() { ends } else { end(ttl) }, outcome)
            }
            _ if found.is_none() => return Ok(Edited::Empty),
            _ => return Ok(Edited::Found(current, (ends != NEVER).then(|| ends - now))),
        };
        self.overwrite(at, value, expires).map(|()| outcome)
    }
}
