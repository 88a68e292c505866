//! What became of HTTP requests: counts by route, latencies, and the most frequent of some things
//! that clients choose. Nothing here grows with the number of URLs or header names.

mod cells;
mod routes;
mod sampler;
mod top;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Weak;

use parking_lot::Mutex;
use thread_local::ThreadLocal;

pub(crate) use self::cells::{Cells, Tally, Wait};
pub(crate) use self::routes::Route;
use self::routes::Routes;
use self::top::Top;
use crate::reason::Reason;
use crate::stats::{Histogram, RouteStats};

/// Stands for what did not fit. No route or header can have this name.
pub(crate) const OTHER: &str = "(other)";

/// The header names held for each route.
type Splits = Top<String, 16>;

/// A key without its path and query: what it takes to find another URL's entry for the same clients.
#[derive(Clone)]
pub(crate) struct Shape {
    pub(crate) site: Box<[u8]>,
    pub(crate) rest: Box<[u8]>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) routes: Routes,
    /// The start of a key, up to the end of its URL.
    pub(crate) urls: Mutex<Top<Box<[u8]>, 128>>,
    pub(crate) shapes: Mutex<Top<Shape, 64>>,
    /// The layers that use this cache.
    pub(crate) layers: Mutex<Vec<Weak<dyn Any + Send + Sync>>>,
    splits: Mutex<BTreeMap<Route, Splits>>,
    cells: ThreadLocal<Cells>,
}

impl Traffic {
    /// This thread's.
    #[inline]
    pub(crate) fn cells(&self) -> &Cells {
        self.cells.get_or(Cells::new)
    }

    pub(crate) fn add_layer(&self, layer: Weak<dyn Any + Send + Sync>) {
        let mut layers = self.layers.lock();
        layers.retain(|layer| layer.strong_count() > 0);
        layers.push(layer);
    }

    /// Notes that a URL needed one more entry because requests differed in `header`.
    pub(crate) fn split(&self, route: Route, header: &str) {
        self.splits.lock().entry(route).or_default().add(header, 1, || header.to_owned());
    }

    /// The L1 hits that were answered without a future. They are counted nowhere else.
    pub(crate) fn instant_hits(&self) -> u64 {
        self.sum(|cells| cells.instant.seen())
    }

    pub(crate) fn by_route(&self) -> BTreeMap<String, RouteStats> {
        let all = self.routes.all().into_iter().map(|(route, name)| (name, self.of_route(route)));
        all.filter(|(_, stats)| stats.requests > 0).collect()
    }

    fn of_route(&self, route: Route) -> RouteStats {
        let total = |tally| self.sum(|cells| cells.read(route, tally));
        let reasons = Reason::ALL.iter().map(|reason| (reason.name(), total(Tally::Because(*reason))));
        let outcomes = Tally::OUTCOMES.map(total);
        let [l1_hits, l2_hits, collapsed, stale, revalidated, misses, bypassed, passed] = outcomes;
        RouteStats {
            requests: outcomes.iter().sum(),
            l1_hits,
            l2_hits,
            collapsed,
            stale,
            revalidated,
            misses,
            bypassed,
            passed,
            served_bytes: total(Tally::ServedBytes),
            passes: reasons.filter(|(_, count)| *count > 0).collect(),
            splits: self.splits.lock().get(&route).map(named_splits).unwrap_or_default(),
        }
    }

    pub(crate) fn latency(&self) -> BTreeMap<&'static str, Histogram> {
        Wait::ALL.into_iter().map(|(wait, name)| (name, cells::histogram(self.cells.iter(), wait))).collect()
    }

    fn sum(&self, read: impl Fn(&Cells) -> u64) -> u64 {
        self.cells.iter().map(read).sum()
    }
}

fn named_splits(splits: &Splits) -> BTreeMap<String, u64> {
    let named = splits.ranked().into_iter().map(|place| (place.item.clone(), place.count));
    named.chain([(OTHER.to_owned(), splits.displaced())]).filter(|(_, count)| *count > 0).collect()
}
