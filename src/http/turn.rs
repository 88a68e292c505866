//! A request's turn to load, and the entry that it is to replace.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::asked::{Asked, audience};
use super::label::Label;
use super::policy::Preset;
use super::stored::Stored;
use crate::engine::{Entry, Load, Source, Start};

pub(super) enum Turn {
    Claimed(Box<Load>),
    /// Nobody is waiting, and there is probably nothing to store.
    Unclaimed(Start),
}

impl Turn {
    pub(super) fn claim(self, asked: &Asked, old: Option<&Old>) -> Box<Load> {
        match self {
            Self::Claimed(load) => load,
            Self::Unclaimed(start) => asked.engine().load_alone(&asked.query(&[]), old.map(|old| &*old.entry), start),
        }
    }

    /// The handler failed, and what is stored stays.
    pub(super) fn fail(self) {
        if let Self::Claimed(load) = self {
            load.fail();
        }
    }

    /// The response may not be shared, and `old` goes.
    pub(super) fn withhold(self, asked: &Asked, old: Option<&Old>) {
        match self {
            Self::Unclaimed(start) if old.is_none() => {
                asked.engine().notes.add(&asked.place.key, audience(asked.facts), start.at())
            }
            turn => turn.claim(asked, old).withhold(),
        }
    }
}

/// The entry that a load is to replace.
#[derive(Clone)]
pub(super) struct Old {
    pub(super) entry: Arc<Entry<Stored>>,
    pub(super) source: Source,
}

impl Old {
    /// The stale answer, where it may stand in for `status`, or for no response at all.
    pub(super) async fn in_place_of_error(&self, asked: &Asked, status: Option<StatusCode>) -> Option<Response<Bytes>> {
        let (engine, life) = (asked.engine(), &self.entry.life);
        let age = self.entry.age(engine.clock.now());
        let status = status.map(|status| status.as_u16());
        // RFC 5861 section 4. Timeout middleware answers 408 for a handler that hangs.
        let is_excused = matches!(status, None | Some(408 | 500 | 502..=504)) && life.serves_if_error(age);
        // RFC 9111 section 4.2.4. A gateway reports an origin that it cannot reach.
        let is_cut_off = asked.front.policy.preset == Preset::Rfc9111
            && matches!(status, None | Some(502 | 504))
            && self.entry.value.terms.allows_stale
            && age < life.kept;
        if !(is_excused || is_cut_off) || !engine.still_stands(&self.entry) {
            return None;
        }
        asked.answer(&self.entry, Label::Stale(self.source)).await
    }
}
