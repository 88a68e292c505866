//! Two-tier response caching for Tower and axum: an in-process L1 in front of Redis.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_tiered_cache::{Cache, CacheLayer};
//!
//! let cache = Cache::builder("shop").build()?; // add `.redis(url)` to share it between nodes
//! let app: Router = Router::new().route("/products", get(async || "products")).layer(CacheLayer::new(cache));
//! # Ok::<(), tower_tiered_cache::BuildError>(())
//! ```
//!
//! The cache sees only a request's URL and headers, and a hit skips every layer inside it.
//! [`CacheLayer`] says what that means for guards and for request extensions.
//!
//! | To | Start at |
//! |---|---|
//! | Set up a node | [`Cache::builder`], [`CacheBuilder`] |
//! | Cache responses | [`CacheLayer`]; from a handler, [`CacheTags`], [`CacheFor`] and [`DoNotCache`] |
//! | Invalidate | [`Cache::invalidate`], [`Purge`] |
//! | Serve stale entries | [`Stale`] |
//! | Cache your own values | [`Cache::fetch`], [`Cache::set`], [`Cache::namespace`], [`Cache::records`] |
//! | Fill the cache before it is read | [`push`] |
//! | See what it does | [`Cache::stats`], and `Cache::admin_router` with the `axum` feature |
//!
//! The manual is in the crate's `docs` folder.

#[cfg(feature = "axum")]
mod admin;
mod builder;
mod cache;
#[cfg(test)]
mod checker;
mod clock;
mod control;
mod counters;
mod engine;
mod envelope;
mod error;
#[cfg(feature = "metrics")]
mod facade;
#[cfg_attr(not(feature = "axum"), allow(dead_code, reason = "the admin router reads it"))]
mod figures;
mod gzip;
mod http;
mod json;
mod key;
mod kv;
mod life;
mod list;
#[cfg(doctest)]
mod manual;
mod offload;
#[cfg(any(test, fuzzing))]
mod probes;
mod purge;
pub mod push;
mod reason;
mod stamp;
mod stats;
mod store;
mod tag;
mod tally;
#[cfg(test)]
mod testing;
#[cfg_attr(not(feature = "axum"), allow(dead_code, reason = "the admin router reads it"))]
mod traffic;
mod window;

pub use crate::builder::CacheBuilder;
pub use crate::cache::Cache;
pub use crate::control::ControlHeaders;
pub use crate::engine::{Consistency, Invalidation};
pub use crate::error::BuildError;
pub use crate::http::{
    CacheFor, CacheLayer, CacheService, CacheTags, DoNotCache, KeyedBodies, ResponseBody, ResponseFuture, UnreadBodies,
};
pub use crate::kv::{
    Cacheable, Codec, CodecError, Error, ErrorKind, Fetch, GzipBase64, Incr, Json, Lifetime, List, Memoized, Namespace,
    ReadMethod, Record, Records, Set, Source, View,
};
pub use crate::life::Stale;
#[cfg(fuzzing)]
pub use crate::probes::probe;
pub use crate::purge::{ParsePurgeError, Purge};
pub use crate::stats::{
    FeedStats, GzipStats, Histogram, InvalidationStats, JobStats, L1Stats, L2State, L2Stats, OriginStats, RouteStats,
    Stats,
};
pub use crate::store::embedded::EmbeddedStore;
