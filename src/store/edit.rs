//! Changes that the application makes to one key, in place. Each change voids the key's lease.
//!
//! A store cannot tell whether a stamped value is still valid, nor read a payload. Where that
//! matters it changes nothing and shows the value, and the caller asks again with its revision.

use std::time::Duration;

use bytes::Bytes;

use super::order::{Follow, Followed};
use crate::envelope::Revision;

/// A lifetime of `None` has no end.
#[derive(Clone, Debug)]
pub(crate) enum Edit {
    Set {
        value: Bytes,
        ttl: Option<Duration>,
        only: Only,
    },
    Delete,
    /// Adds to a counter. `ttl` applies if this creates it.
    Add {
        amount: i64,
        ttl: Option<Duration>,
        seed: Option<Seed>,
    },
    /// Gives a counter a new lifetime. Any other value has its lifetime in its envelope too.
    Expire {
        ttl: Option<Duration>,
    },
    /// Sets or deletes, in the order of a log.
    Follow(Follow),
    /// Changes nothing.
    Inspect,
}

/// When an [`Edit::Set`] applies.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Only {
    Always,
    /// If there is no value, or this one.
    Vacant(Option<Revision>),
    /// If there is a value with no stamp, or this one.
    Occupied(Option<Revision>),
    Unchanged(Revision),
}

/// What to make of a value that is not a counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seed {
    pub(crate) revision: Revision,
    /// The number that it holds. `None`: it counts as absent.
    pub(crate) count: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Edited {
    Done,
    /// An [`Edit::Add`] made the counter.
    Started(i64),
    /// It added to one that was there.
    Counted(i64),
    /// It would have overflowed, and nothing changed.
    Overflow,
    /// An [`Edit::Follow`] replaced no value. Its caller decides whom to tell.
    Followed(Followed),
    /// Nothing changed, and there is no value.
    Empty,
    /// Nothing changed. This is the value and the time that it has left.
    Found(Bytes, Option<Duration>),
}
