//! Nodes that share an L2, and the macro that runs a test on each kind of L2.

use std::time::Duration;

use tower_tiered_cache::{Cache, CacheBuilder, EmbeddedStore};

use super::{Cluster, RedisServer, eventually};

pub const TOKEN: &str = "s3cret";

pub enum Fleet {
    Embedded(EmbeddedStore),
    Redis(RedisServer),
    Cluster(Cluster),
}

impl Fleet {
    pub fn embedded() -> Self {
        Self::Embedded(EmbeddedStore::default())
    }

    pub fn redis() -> Self {
        Self::Redis(RedisServer::start())
    }

    pub fn cluster() -> Self {
        Self::Cluster(Cluster::start())
    }

    pub fn builder(&self) -> CacheBuilder {
        self.named("test")
    }

    /// With a long timeout, so that a busy machine does not look like an outage.
    pub fn named(&self, name: &str) -> CacheBuilder {
        let builder = Cache::builder(name).token(TOKEN).redis_timeout(Duration::from_secs(10));
        match self {
            Self::Embedded(store) => builder.embedded(store.clone()),
            Self::Redis(server) => builder.redis(server.url()),
            Self::Cluster(cluster) => builder.redis(cluster.url()),
        }
    }

    pub fn node(&self) -> Cache {
        self.builder().build().unwrap()
    }

    pub fn server(&self) -> &RedisServer {
        let Self::Redis(server) = self else { panic!("this fleet has no server") };
        server
    }
}

/// A node on its own embedded L2.
pub fn cache() -> Cache {
    Fleet::embedded().node()
}

/// Waits until `cache` has read `count` invalidations from other nodes, in all.
pub async fn received(cache: &Cache, count: u64) {
    eventually("the invalidation arrives", async || cache.stats().invalidations.received >= count).await;
}

/// Waits until `cache` is using L2.
pub async fn connected(cache: &Cache) {
    eventually("L2 is up", async || cache.stats().l2.state == tower_tiered_cache::L2State::Up).await;
}

/// Runs each `async fn name(fleet: Fleet)` on the embedded L2, in controlled time, and on Redis.
macro_rules! contract {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test(start_paused = true)]
            async fn $name() {
                super::$name(crate::support::Fleet::embedded()).await;
            })*
        }

        mod redis {
            $(#[tokio::test]
            #[ignore = "needs redis-server; tests/run runs it"]
            async fn $name() {
                super::$name(crate::support::Fleet::redis()).await;
            })*
        }
    };
}

pub(crate) use contract;
