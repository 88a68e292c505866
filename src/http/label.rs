//! Saying what happened: `X-Cache`, `Cache-Status` (RFC 9211) and the counters.

use http::header::{CACHE_STATUS, HeaderMap, HeaderName, HeaderValue};

use crate::counters::Count;
use crate::engine::{Engine, Source, Tiers};
use crate::reason::Reason;
use crate::traffic::{Route, Tally};

pub(super) const X_CACHE: HeaderName = HeaderName::from_static("x-cache");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    Hit(Source),
    Stale(Source),
    Revalidated,
    Stored,
    /// Will be stored if its body ends in time.
    Storing,
    Bypass,
    Pass(Reason),
}

macro_rules! values {
    ($short:literal, $status:literal) => {
        const { (HeaderValue::from_static($short), HeaderValue::from_static(concat!("tower-tiered-cache; ", $status))) }
    };
}

impl Label {
    fn values(self) -> (HeaderValue, HeaderValue) {
        match self {
            Self::Hit(Source::L1) => values!("HIT-L1", "hit; detail=l1"),
            Self::Hit(Source::L2) => values!("HIT-L2", "hit; detail=l2"),
            Self::Hit(Source::Collapsed) => values!("COLLAPSED", "fwd=miss; collapsed"),
            Self::Stale(_) => values!("STALE", "hit; detail=stale"),
            Self::Revalidated => values!("REVALIDATED", "fwd=stale; fwd-status=304"),
            Self::Stored => values!("MISS", "fwd=miss; stored"),
            Self::Storing => values!("MISS", "fwd=miss"),
            Self::Bypass => values!("BYPASS", "fwd=bypass; detail=bypass"),
            Self::Pass(reason) => (const { HeaderValue::from_static("PASS") }, reason.cache_status()),
        }
    }

    /// Labels a response from the handler, after any cache behind it.
    pub(super) fn append(self, headers: &mut HeaderMap) {
        let (short, status) = self.values();
        // A map that is full stays unlabelled.
        let _ = headers.try_insert(X_CACHE, short);
        let _ = headers.try_append(CACHE_STATUS, status);
    }

    /// Changes the label of a stored response.
    pub(super) fn replace(self, headers: &mut HeaderMap) {
        let (short, status) = self.values();
        headers.insert(X_CACHE, short);
        headers.insert(CACHE_STATUS, status);
    }

    fn outcome(self) -> Tally {
        match self {
            Self::Hit(Source::L1) => Tally::L1Hit,
            Self::Hit(Source::L2) => Tally::L2Hit,
            Self::Hit(Source::Collapsed) => Tally::Collapsed,
            Self::Stale(_) => Tally::Stale,
            Self::Revalidated => Tally::Revalidated,
            Self::Stored | Self::Storing => Tally::Miss,
            Self::Bypass => Tally::Bypass,
            Self::Pass(_) => Tally::Pass,
        }
    }

    /// Counts a request that looked in `tiers`, or in none.
    pub(super) fn count(self, engine: &Engine, route: Route, tiers: Option<Tiers>) {
        engine.traffic.cells().route(route).add(self.outcome(), 1);
        match self {
            Self::Stale(_) => engine.counters.count(Count::Stale),
            Self::Revalidated => engine.counters.count(Count::Revalidated),
            Self::Bypass => engine.counters.count(Count::Bypassed),
            Self::Pass(reason) => count_reason(engine, route, reason),
            Self::Hit(_) | Self::Stored | Self::Storing => {}
        }
        match (self, tiers) {
            (Self::Hit(source) | Self::Stale(source), Some(tiers)) => engine.count_hit(source, tiers),
            (_, Some(tiers)) => engine.count_l1_miss(tiers),
            (_, None) => {}
        }
    }
}

/// Counts why a response was not stored.
pub(super) fn count_reason(engine: &Engine, route: Route, reason: Reason) {
    engine.counters.pass(reason);
    engine.traffic.cells().route(route).add(Tally::Because(reason), 1);
}
