//! A snapshot of one node's figures.

use std::collections::BTreeMap;

use serde::Serialize;

/// What this node has done since it was built. It holds no keys, URLs or secrets.
///
/// ```
/// let cache = tower_tiered_cache::Cache::builder("shop").build()?;
/// assert_eq!(cache.stats().l1.hits, 0);
/// # Ok::<(), tower_tiered_cache::BuildError>(())
/// ```
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The in-process tier.
    pub l1: L1Stats,
    /// The shared tier.
    pub l2: L2Stats,
    /// Handlers and loaders.
    pub origin: OriginStats,
    /// Reads that shared another's load in this process.
    pub collapsed: u64,
    /// Reads served past their entry's lifetime.
    pub stale: u64,
    /// Entries that the handler confirmed with a 304.
    pub revalidated: u64,
    /// Requests that asked to skip both tiers.
    pub bypassed: u64,
    /// Responses that were not stored, by reason.
    pub passes: BTreeMap<&'static str, u64>,
    /// The invalidation log.
    pub invalidations: InvalidationStats,
    /// Compression of stored payloads.
    pub gzip: GzipStats,
}

/// The `l1` part of [`Stats`].
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct L1Stats {
    /// Reads that L1 answered, each a round trip avoided.
    pub hits: u64,
    /// Reads that it could not answer.
    pub misses: u64,
    /// Entries held now.
    pub entries: u64,
    /// Their size, with keys, headers and overhead.
    pub bytes: u64,
    /// Entries dropped or refused for lack of room.
    pub evictions: u64,
}

/// The `l2` part of [`Stats`].
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct L2Stats {
    /// Reads that L2 answered.
    pub hits: u64,
    /// Lookups that found nothing usable.
    pub misses: u64,
    /// Calls that failed or timed out.
    pub errors: u64,
    /// Values that could not be read. Each was a miss.
    pub damaged: u64,
    /// Whether L2 is in use.
    pub state: L2State,
}

/// Whether a node is using L2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum L2State {
    /// The first contact is under way.
    Connecting,
    /// In use.
    Up,
    /// Not answering. Requests go without it while the node retries in the background.
    Down,
}

/// The `origin` part of [`Stats`].
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct OriginStats {
    /// Calls made, for any reason.
    pub calls: u64,
    /// Calls that returned an error or a 5xx status.
    pub errors: u64,
}

/// The `invalidations` part of [`Stats`], counted in tags, paths and keys.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct InvalidationStats {
    /// Written to the log by this node.
    pub sent: u64,
    /// Read from the log, from other nodes.
    pub received: u64,
    /// Applied here and not yet in the log.
    pub pending: u64,
}

/// The `gzip` part of [`Stats`].
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct GzipStats {
    /// The size of the payloads that were compressed.
    pub bytes_before: u64,
    /// Their size afterwards.
    pub bytes_after: u64,
}
