//! Control over L1.

use std::sync::Arc;

use tower_tiered_cache::{Cache, ReadMethod, Source, View};

use crate::common::*;
use crate::support::*;

contract!(
    a_hit_shares_the_decoded_value,
    only_the_listed_methods_use_l1,
    local_invalidation_leaves_l2_and_other_nodes_alone,
    racing_writes_leave_no_older_copy_in_l1,
);

async fn a_hit_shares_the_decoded_value(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    cache.set("k", &[1, 2]).await.unwrap();
    assert_eq!(cache.local_stats().entries, 0);
    cache.set("k", &[1, 2]).update_l1().await.unwrap();
    let read = async || cache.get::<Vec<u8>>("k").await.unwrap().unwrap();
    assert!(Arc::ptr_eq(&read().await, &read().await));
    assert_eq!(plain(cache.get::<(i64, i64)>("k").await), Some((1, 2)));
    assert_eq!((cache.local_stats().hits, cache.stats().l2.hits), (3, 0));
}

/// The L1 hits of two calls of `get`, of `has` and of `fetch`, each pair on a key of its own.
async fn hits(cache: &Cache, view: &View) -> [u64; 3] {
    view.set_many([("get", 1), ("has", 1), ("fetch", 1)]).await.unwrap();
    let mut hits = [0; 3];
    for method in [0, 0, 1, 1, 2, 2] {
        let before = cache.local_stats().hits;
        assert!(match method {
            0 => plain(view.get("get").await) == Some(1),
            1 => view.has("has").await.unwrap(),
            _ => view.fetch("fetch", async || Ok::<_, ()>(0)).await == Ok(1.into()),
        });
        hits[method] += cache.local_stats().hits - before;
    }
    hits
}

async fn only_the_listed_methods_use_l1(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    for (view, expected) in [
        (root(&cache), [1, 1, 1]),
        (cache.l1_methods([ReadMethod::Fetch]), [0, 0, 1]),
        (cache.l1_methods([ReadMethod::Get, ReadMethod::Has]), [1, 1, 0]),
        (cache.l1_methods([]), [0, 0, 0]),
        (cache.without_local().l1_methods([ReadMethod::Get]), [0, 0, 0]),
    ] {
        assert_eq!(hits(&cache, &view).await, expected);
        assert_eq!(cache.local_stats().entries, expected.iter().sum::<u64>());
    }
    cache.without_local().set("k", &1).update_l1().await.unwrap();
    assert_eq!(cache.local_stats().entries, 0);
}

async fn local_invalidation_leaves_l2_and_other_nodes_alone(fleet: Fleet) {
    let ((a, b), origin) = (pair(&fleet).await, Numbers::default());
    let ([outside, inside], other) = (scopes(&a), root(&b));
    let sources = async || {
        let mut sources = Vec::new();
        for (view, key) in [(&outside, "k"), (&outside, "j"), (&inside, "k"), (&other, "k")] {
            sources.push(origin.fetch(view, key).await.1);
        }
        sources
    };
    sources().await;
    a.invalidate_local("k");
    assert_eq!(sources().await, [Source::L2, Source::L1, Source::L1, Source::L1]);
    inside.clear_local();
    assert_eq!(sources().await, [Source::L1, Source::L1, Source::L2, Source::L1]);
    a.clear_local();
    assert_eq!(a.local_stats().entries, 0);
    assert_eq!(sources().await, [Source::L2, Source::L2, Source::L2, Source::L1]);
}

async fn racing_writes_leave_no_older_copy_in_l1(fleet: Fleet) {
    let (a, b) = pair(&fleet).await;
    for _ in 0..30 {
        let set = |cache: &Cache, n: u8| cache.set("k", &n).update_l1();
        tokio::try_join!(set(&a, 1), set(&b, 2), set(&a, 3), set(&b, 4)).unwrap();
        tokio::join!(level(&a, &b), level(&b, &a));
        let stored = plain::<u8>(a.without_local().get("k").await);
        assert_eq!((plain(a.get("k").await), plain(b.get("k").await)), (stored, stored));
    }
}

#[tokio::test]
async fn l1_weighs_what_is_decoded_and_not_what_is_compressed() {
    let (cache, zeros) = (cache(), vec![0u64; 50_000]);
    cache.set("lazy", &zeros).update_l1().await.unwrap();
    cache.codec(tower_tiered_cache::GzipBase64).set("text", &zeros).await.unwrap();
    cache.get::<serde_json::Value>("lazy").await.unwrap();
    cache.codec(tower_tiered_cache::GzipBase64).get::<serde_json::Value>("text").await.unwrap();
    assert!(cache.local_stats().bytes as usize > 2 * zeros.len() * size_of::<serde_json::Value>());
}

#[tokio::test(start_paused = true)]
async fn a_value_with_no_end_is_read_from_l2_again_each_minute() {
    let (cache, origin) = (cache(), Numbers::default());
    cache.set("k", &7).ttl(tower_tiered_cache::Lifetime::Forever).update_l1().await.unwrap();
    for source in [Source::L1, Source::L2, Source::L1, Source::L2] {
        tokio::time::sleep(std::time::Duration::from_secs(40)).await;
        assert_eq!(origin.fetch(&root(&cache), "k").await, (7, source));
    }
}
