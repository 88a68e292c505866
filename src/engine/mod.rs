//! The read-through engine, which knows neither HTTP nor Redis:
//!
//! ```text
//! L1 -> flight in this process -> L2 -> lease across nodes -> origin
//! ```
//!
//! [`Engine::peek`] answers from L1 without waiting. [`Engine::read`] goes the rest of the way, and
//! ends in an entry or in a [`Load`]: the caller's turn to ask the origin.

mod attempt;
mod backlog;
mod entry;
mod flight;
mod heartbeat;
#[cfg(feature = "axum")]
mod inspect;
mod invalidate;
mod l1;
mod l2;
mod lease;
mod ledger;
mod load;
mod notes;
mod read;
mod refresh;
#[cfg(test)]
pub(crate) mod rig;
mod tail;
mod write;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::entry::{Entry, Payload, Reach};
use self::flight::Flights;
use self::heartbeat::Progress;
#[cfg(feature = "axum")]
pub(crate) use self::inspect::Sighting;
pub use self::invalidate::Invalidation;
use self::invalidate::Repeats;
use self::l1::L1;
use self::ledger::{Ledger, Trust};
pub(crate) use self::load::{Fill, Load, Role, Start};
use self::notes::Notes;
pub(crate) use self::read::{Found, Freshness, Hit, Home, Query, Source, Tiers};
use self::refresh::Refreshes;
pub(crate) use self::write::Terms;
use crate::clock::Clock;
use crate::counters::{Count, Counters};
use crate::reason::Reason;
use crate::stamp::unique;
use crate::stats::{FeedStats, GzipStats, InvalidationStats, JobStats, L1Stats, L2Stats, OriginStats, Stats};
use crate::store::Store;
use crate::store::breaker::Breaker;
pub(crate) use crate::store::edit::{Edit, Edited, Only, Seed};
pub(crate) use crate::store::lease::Audience;
use crate::store::log::NodeId;
use crate::traffic::Traffic;

/// The most bytes on their way to L2 at once. Beyond it an entry stays in L1 only.
const MAX_WRITE_BYTES: usize = 256 << 20;
/// The most bytes being collected at once. Beyond it a result is not stored.
const MAX_COLLECT_BYTES: usize = 256 << 20;

/// When an invalidation returns.
///
/// ```
/// use tower_tiered_cache::{Cache, Consistency};
///
/// let cache = Cache::builder("shop").consistency(Consistency::Confirmed).build()?;
/// # Ok::<(), tower_tiered_cache::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// Once it is in the shared log. Other nodes follow within milliseconds, and a node that is cut
    /// off stops serving old entries within five seconds.
    #[default]
    Prompt,
    /// Once every other node has applied it too, or has lost its one-second lease on L1. No read
    /// that starts afterwards is stale, on any node. A node that is cut off does not use L1. Every
    /// node of the cache must have this setting.
    Confirmed,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) l1_max_bytes: u64,
    pub(crate) l1_ttl: Option<Duration>,
    /// The longest that a request waits for one call to L2.
    pub(crate) l2_timeout: Duration,
    /// The longest that one load keeps others waiting.
    pub(crate) max_wait: Duration,
    pub(crate) consistency: Consistency,
}

pub(crate) struct Engine {
    pub(crate) name: String,
    pub(crate) clock: Clock,
    pub(crate) counters: Arc<Counters>,
    pub(crate) traffic: Traffic,
    pub(crate) settings: Settings,
    pub(crate) notes: Notes,
    /// Short-lived work that a shutdown waits for.
    pub(crate) tasks: TaskTracker,
    /// Bytes of results that are still being read from the origin.
    pub(crate) collect_budget: Arc<Semaphore>,
    node: NodeId,
    l1: L1,
    ledger: Ledger,
    flights: Arc<Flights>,
    refreshes: Refreshes,
    repeats: Repeats,
    store: Box<dyn Store>,
    breaker: Breaker,
    write_budget: Arc<Semaphore>,
    progress: watch::Sender<Progress>,
    running: AtomicBool,
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Engine {
    pub(crate) fn new(name: String, settings: Settings, store: Box<dyn Store>) -> Arc<Self> {
        let clock = Clock::new();
        let counters = Arc::<Counters>::default();
        let node = NodeId(unique());
        let engine = Arc::new(Self {
            name,
            clock,
            traffic: Traffic::default(),
            settings,
            notes: Notes::new(),
            tasks: TaskTracker::new(),
            collect_budget: Arc::new(Semaphore::new(MAX_COLLECT_BYTES)),
            node,
            l1: L1::new(settings.l1_max_bytes, settings.l1_ttl, counters.clone()),
            ledger: Ledger::new(node, Trust::of(settings.consistency)),
            flights: Arc::default(),
            refreshes: Refreshes::default(),
            repeats: Repeats::default(),
            store,
            breaker: Breaker::new(clock, counters.clone()),
            write_budget: Arc::new(Semaphore::new(MAX_WRITE_BYTES)),
            progress: watch::Sender::default(),
            running: AtomicBool::new(false),
            stop: CancellationToken::new(),
            stopped: CancellationToken::new(),
            counters,
        });
        engine.start();
        engine
    }

    pub(crate) fn stats(&self) -> Stats {
        let total = |count| self.counters.total(count);
        let (entries, bytes) = self.l1.size();
        Stats {
            l1: L1Stats {
                hits: total(Count::L1Hit) + self.traffic.instant_hits(),
                misses: total(Count::L1Miss),
                entries,
                bytes,
                evictions: total(Count::L1Eviction),
            },
            l2: L2Stats {
                hits: total(Count::L2Hit),
                misses: total(Count::L2Miss),
                errors: total(Count::L2Error),
                damaged: total(Count::L2Damaged),
                state: self.breaker.public_state(),
            },
            origin: OriginStats { calls: total(Count::OriginCall), errors: total(Count::OriginError) },
            collapsed: total(Count::Collapsed),
            stale: total(Count::Stale),
            revalidated: total(Count::Revalidated),
            bypassed: total(Count::Bypassed),
            passes: Reason::ALL.iter().map(|reason| (reason.name(), self.counters.passes(*reason))).collect(),
            invalidations: InvalidationStats {
                sent: total(Count::InvalidationSent),
                received: total(Count::InvalidationReceived),
                pending: self.ledger.unsent() as u64,
            },
            feeds: FeedStats {
                applied: total(Count::FeedApplied),
                malformed: total(Count::FeedMalformed),
                refused: total(Count::FeedRefused),
                replays: total(Count::FeedReplay),
                lag: total(Count::FeedLagGained).saturating_sub(total(Count::FeedLagShed)),
            },
            jobs: JobStats {
                pushed: total(Count::JobPushed),
                succeeded: total(Count::JobSucceeded),
                retried: total(Count::JobRetried),
                dead: total(Count::JobDead),
                malformed: total(Count::JobMalformed),
                gone: total(Count::JobGone),
            },
            gzip: GzipStats { bytes_before: total(Count::BeforeGzip), bytes_after: total(Count::AfterGzip) },
            routes: self.traffic.by_route(),
            latency: self.traffic.latency(),
        }
    }
}
