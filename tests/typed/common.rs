//! Shared by the tests of typed values.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tower_tiered_cache::{Cache, CacheBuilder, Error, ErrorKind, Lifetime, Source, View};

use crate::support::*;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const MOMENT: Duration = Duration::from_millis(50);

/// Runs cases of the contract on three shards too.
macro_rules! on_cluster {
    ($($name:ident),* $(,)?) => {
        mod cluster {
            $(#[tokio::test]
            #[ignore = "needs redis-server; tests/run runs it"]
            async fn $name() {
                super::$name(crate::support::Fleet::cluster()).await;
            })*
        }
    };
}

pub(crate) use on_cluster;

pub(crate) async fn node(builder: CacheBuilder) -> Cache {
    let cache = builder.build().unwrap();
    connected(&cache).await;
    cache
}

pub(crate) async fn pair(fleet: &Fleet) -> (Cache, Cache) {
    (node(fleet.builder()).await, node(fleet.builder()).await)
}

/// The cache as a [`View`], for helpers that take namespaces too.
pub(crate) fn root(cache: &Cache) -> View {
    cache.codec(tower_tiered_cache::Json)
}

/// The keys outside any namespace, and those of one. Redis stores them differently.
pub(crate) fn scopes(cache: &Cache) -> [View; 2] {
    [root(cache), View::clone(&cache.namespace("ada"))]
}

/// Waits until `reader` has heard all that `writer` has sent. No third node may have written.
pub(crate) async fn level(reader: &Cache, writer: &Cache) {
    received(reader, writer.stats().invalidations.sent).await;
}

pub(crate) fn plain<T: Clone>(read: Result<Option<Arc<T>>, Error>) -> Option<T> {
    read.unwrap().as_deref().cloned()
}

#[track_caller]
pub(crate) fn kind<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// Checks that `key` has a little less than `lifetime` left.
pub(crate) async fn assert_left(view: &View, key: &str, lifetime: Duration) {
    let left = view.ttl(key).await.unwrap().and_then(Lifetime::duration).unwrap();
    assert!(left <= lifetime && left > lifetime - Duration::from_secs(50), "{left:?} of {lifetime:?}");
}

/// An origin whose every load returns the next number, from 1.
#[derive(Clone, Default)]
pub(crate) struct Numbers(Arc<AtomicU32>);

impl Numbers {
    pub(crate) async fn next(&self) -> Result<u32, &'static str> {
        Ok(self.0.fetch_add(1, SeqCst) + 1)
    }

    pub(crate) fn loads(&self) -> u32 {
        self.0.load(SeqCst)
    }

    pub(crate) async fn fetch(&self, view: &View, key: &str) -> (u32, Source) {
        let (number, source) = view.fetch(key, || self.next()).with_source().await.unwrap();
        (*number, source)
    }
}

/// A fetch whose loader has begun, and returns 0 when told to.
pub(crate) struct SlowLoad(oneshot::Sender<()>, JoinHandle<()>);

impl SlowLoad {
    pub(crate) async fn begin(view: &View, key: &'static str) -> Self {
        let (view, (began, has_begun), (go, may_go)) = (view.clone(), oneshot::channel(), oneshot::channel());
        let task = tokio::spawn(async move {
            let load = async || {
                began.send(()).unwrap();
                may_go.await.map(|()| 0u32)
            };
            assert_eq!(*view.fetch(key, load).await.unwrap(), 0);
        });
        has_begun.await.unwrap();
        Self(go, task)
    }

    pub(crate) async fn finish(self) {
        self.0.send(()).unwrap();
        self.1.await.unwrap();
    }
}
