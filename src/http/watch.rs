//! Tells [`Traffic`] what became of requests.

use std::sync::OnceLock;

use http::request::Parts;
use tracing::Span;

use super::asked::{Asked, Place};
use super::label::Label;
use super::policy::remarks::{Prints, Remarks};
use crate::clock::Moment;
use crate::engine::{Engine, Source};
use crate::key;
use crate::traffic::{Route, Shape, Tally, Traffic, Wait};

/// A longer URL is not listed among the hottest, and a longer key teaches inspection nothing.
const MAX_REMEMBERED: usize = 2048;

#[cfg(feature = "axum")]
fn template(request: &Parts) -> Option<&str> {
    request.extensions.get().map(axum::extract::MatchedPath::as_str)
}

#[cfg(not(feature = "axum"))]
fn template(_: &Parts) -> Option<&str> {
    None
}

pub(super) fn route_of(engine: &Engine, request: &Parts) -> Route {
    template(request).map_or(Route::UNMATCHED, |template| engine.traffic.routes.of(template))
}

/// For a call to the handler whose response may be stored. It has no URL in it.
pub(super) fn load_span(engine: &Engine, request: &Parts) -> Span {
    tracing::debug_span!("cache.load", cache = engine.name, route = template(request))
}

/// The route of an entry, which its first hit on this node looks up.
#[inline]
pub(super) fn route_of_entry(known: &OnceLock<Route>, engine: &Engine, request: &Parts) -> Route {
    *known.get_or_init(|| route_of(engine, request))
}

/// Counts an L1 hit that began at `since` and was answered without a future.
#[inline]
pub(super) fn instant_hit(engine: &Engine, route: Route, place: &Place, since: Moment, bytes: usize) {
    let cells = engine.traffic.cells();
    let counts = cells.route(route);
    counts.add(Tally::L1Hit, 1);
    counts.add(Tally::ServedBytes, bytes);
    if let Some(weight) = cells.instant.pick(since) {
        sample_hit(engine, place, since, weight);
    }
}

#[cold]
fn sample_hit(engine: &Engine, place: &Place, since: Moment, weight: u64) {
    engine.traffic.cells().time(Wait::L1, engine.clock.now() - since, weight);
    remember_url(&engine.traffic, place, weight);
}

fn remember_url(traffic: &Traffic, place: &Place, weight: u64) {
    let url = &place.key.as_bytes()[..place.url_len];
    if url.len() <= MAX_REMEMBERED {
        traffic.urls.lock().add(url, weight, || url.into());
    }
}

fn remember_shape(traffic: &Traffic, place: &Place) {
    let (url, rest) = place.key.as_bytes().split_at(place.url_len);
    let site = key::without_last_field(url);
    if site.len() + rest.len() <= MAX_REMEMBERED {
        traffic.shapes.lock().add((site, rest), 1, || Shape { site: site.into(), rest: rest.into() });
    }
}

/// What is noted of a request on its way past L1.
#[derive(Clone)]
pub(super) struct Trip {
    pub(super) route: Route,
    /// `None` in a background refresh, which is no client's request.
    pub(super) since: Option<Moment>,
    /// Of the last entry of this URL that was for other requests.
    pub(super) signpost: Option<Prints>,
}

impl Trip {
    pub(super) fn begin(engine: &Engine, request: &Parts, now: Moment) -> Self {
        Self { route: route_of(engine, request), since: Some(now), signpost: None }
    }
}

impl Asked {
    /// Counts an answer that came from an entry or makes one. `bytes` is the size of its body.
    pub(super) fn count(&self, label: Label, bytes: usize) {
        let Some(since) = self.trip.since else { return };
        let engine = self.engine();
        label.count(engine, self.trip.route, Some(self.place.tiers));
        let (cells, now) = (engine.traffic.cells(), engine.clock.now());
        let source = if let Label::Hit(source) | Label::Stale(source) = label { Some(source) } else { None };
        let wait = match source {
            Some(Source::L1) => Wait::L1,
            Some(Source::L2) => Wait::L2,
            Some(Source::Collapsed) | None => Wait::Origin,
        };
        cells.time(wait, now - since, 1);
        if source.is_some() || label == Label::Revalidated {
            cells.route(self.trip.route).add(Tally::ServedBytes, bytes);
        }
        let weight = cells.awaited.pick(now);
        if let Some(weight) = weight {
            remember_url(&engine.traffic, &self.place, weight);
        }
        if weight.is_some() || source.is_none() {
            remember_shape(&engine.traffic, &self.place);
        }
    }

    /// Names the headers that keep the entry which this request is making apart from another.
    pub(super) fn count_splits(&self, own: &Remarks) {
        let differences = self.trip.signpost.iter().flat_map(|signpost| own.headers.differences(signpost));
        differences.for_each(|header| self.engine().traffic.split(self.trip.route, header));
    }
}
