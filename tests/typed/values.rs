//! Values that the application sets.

use std::collections::HashMap;

use futures_util::future::join_all;
use futures_util::poll;
use tower_tiered_cache::{Codec, Consistency, ErrorKind, GzipBase64, Lifetime, Source};

use crate::common::*;
use crate::support::*;

contract!(
    a_write_reaches_every_node,
    a_confirmed_write_is_seen_everywhere_at_once,
    a_write_that_is_dropped_is_still_announced,
    conditions_look_at_what_a_reader_would_find,
    lifetimes_are_read_and_changed,
    concurrent_touches_all_succeed_and_undo_no_write,
    invalidations_reach_only_tagged_values,
    a_slower_load_never_undoes_a_write,
    versions_share_writes_and_not_loads,
    batches_keep_their_order,
    bad_input_changes_nothing,
    large_values_are_compressed_unless_told_otherwise,
);

on_cluster!(conditions_look_at_what_a_reader_would_find, batches_keep_their_order);

async fn a_write_reaches_every_node(fleet: Fleet) {
    let (a, b) = pair(&fleet).await;
    for (on_a, on_b) in scopes(&a).into_iter().zip(scopes(&b)) {
        for value in [Some("one"), Some("two"), None] {
            match value {
                Some(value) => on_a.set("k", value).await.unwrap(),
                None => on_a.delete("k").await.unwrap(),
            }
            assert_eq!(plain(on_a.get::<String>("k").await).as_deref(), value);
            assert_eq!(plain(on_b.without_local().get::<String>("k").await).as_deref(), value);
            level(&b, &a).await;
            assert_eq!(plain(on_b.get::<String>("k").await).as_deref(), value);
            assert_eq!(on_b.has("k").await, Ok(value.is_some()));
        }
    }
}

async fn a_confirmed_write_is_seen_everywhere_at_once(fleet: Fleet) {
    let confirmed = || node(fleet.builder().consistency(Consistency::Confirmed));
    let (a, b) = (confirmed().await, confirmed().await);
    for round in 0..20 {
        a.set("k", &round).await.unwrap();
        assert_eq!(plain(b.get("k").await), Some(round));
    }
    assert_eq!(a.incr("k", 1).await, Ok(20));
    assert_eq!(plain(b.get("k").await), Some(20));
    a.delete("k").await.unwrap();
    assert_eq!(b.has("k").await, Ok(false));
}

async fn a_write_that_is_dropped_is_still_announced(fleet: Fleet) {
    let (a, b) = pair(&fleet).await;
    b.set("k", &1).ttl(HOUR).update_l1().await.unwrap();
    assert!(poll!(a.set("k", &2).ttl(HOUR).into_future()).is_pending());
    eventually("the copy is dropped", async || plain(b.get("k").await) == Some(2)).await;
}

async fn conditions_look_at_what_a_reader_would_find(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    for view in scopes(&cache) {
        view.set("set", &1).await.unwrap();
        view.set("tagged", &1).tags(["live"]).await.unwrap();
        view.incr("counter", 1).await.unwrap();
        Numbers::default().fetch(&view, "loaded").await;
        for key in ["set", "tagged", "counter", "loaded"] {
            assert_eq!(view.set_if_absent(key, &2).await, Ok(false), "{key}");
            assert_eq!(plain(view.get(key).await), Some(1), "{key}");
            assert_eq!(view.replace(key, &3).await, Ok(true), "{key}");
            assert_eq!(plain(view.get(key).await), Some(3), "{key}");
        }

        view.set("invalid", &1).tags(["dead"]).await.unwrap();
        cache.invalidate_tag("dead").await;
        view.fetch_optional("absence", async || Ok::<Option<u8>, ()>(None)).absent_ttl(HOUR).await.unwrap();
        for key in ["missing", "invalid", "absence"] {
            assert_eq!((view.has(key).await, view.ttl(key).await), (Ok(false), Ok(None)), "{key}");
            assert_eq!((view.replace(key, &2).await, view.touch(key, HOUR).await), (Ok(false), Ok(false)), "{key}");
            assert_eq!(view.set_if_absent(key, &3).await, Ok(true), "{key}");
            assert_eq!(plain(view.get(key).await), Some(3), "{key}");
        }
    }
}

async fn lifetimes_are_read_and_changed(fleet: Fleet) {
    let cache = node(fleet.builder().ttl(HOUR)).await;
    for view in scopes(&cache) {
        view.set("set", &1).await.unwrap();
        view.incr("counter", 1).await.unwrap();
        Numbers::default().fetch(&view, "loaded").await;
        for key in ["set", "counter", "loaded"] {
            assert_left(&view, key, HOUR).await;
            assert_eq!(view.touch(key, Lifetime::Forever).await, Ok(true));
            assert_eq!(view.ttl(key).await, Ok(Some(Lifetime::Forever)));
            assert_eq!(view.touch(key, HOUR * 2).await, Ok(true));
            assert_left(&view, key, HOUR * 2).await;
            assert_eq!(plain(view.get(key).await), Some(1));
            // The copy that L1 has just taken must not outlast this.
            assert_eq!(view.touch(key, MOMENT).await, Ok(true));
            eventually("it expires", async || !view.has(key).await.unwrap()).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_outlives_its_first_lifetime_once_touched() {
    let cache = cache();
    cache.set("k", &1).ttl(MOMENT).update_l1().await.unwrap();
    cache.touch("k", Lifetime::Forever).await.unwrap();
    tokio::time::advance(HOUR * 24 * 365 * 20).await;
    assert_eq!(plain(cache.get("k").await), Some(1));
}

async fn concurrent_touches_all_succeed_and_undo_no_write(fleet: Fleet) {
    let (a, b) = pair(&fleet).await;
    a.set("k", &1).await.unwrap();
    let touches = || join_all((0..50).map(|_| a.touch("k", HOUR)));
    let (touched, replaced) = tokio::join!(touches(), b.replace("k", &2));
    assert_eq!((touched, replaced), (vec![Ok(true); 50], Ok(true)));
    assert_eq!(plain(b.without_local().get("k").await), Some(2));
    tokio::join!(touches(), b.delete("k")).1.unwrap();
    assert_eq!(b.without_local().has("k").await, Ok(false));
}

async fn invalidations_reach_only_tagged_values(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    cache.set("own", &1).await.unwrap();
    cache.incr("counter", 1).await.unwrap();
    cache.set("first", &1).tags(["Prices"]).update_l1().await.unwrap();
    cache.set("second", &1).tags(["stock"]).await.unwrap();
    let seen =
        async || cache.get_many::<u8>(["own", "counter", "first", "second"]).await.unwrap().iter().flatten().count();
    assert_eq!(seen().await, 4);
    cache.invalidate_tag("prices").await;
    assert_eq!((seen().await, cache.has("first").await), (3, Ok(false)));
    cache.invalidate_all().await;
    assert_eq!((seen().await, cache.has("second").await), (2, Ok(false)));
}

async fn a_slower_load_never_undoes_a_write(fleet: Fleet) {
    let (a, b) = pair(&fleet).await;
    for (on_a, on_b) in scopes(&a).into_iter().zip(scopes(&b)) {
        let loads = join_all(["set", "deleted", "counted"].map(|key| SlowLoad::begin(&on_b, key))).await;
        on_a.set("set", &7).await.unwrap();
        on_a.delete("deleted").await.unwrap();
        on_a.incr("counted", 7).await.unwrap();
        level(&b, &a).await;
        join_all(loads.into_iter().map(SlowLoad::finish)).await;
        for view in [&on_a, &on_b] {
            let values = view.get_many::<u32>(["set", "deleted", "counted"]).await.unwrap();
            assert_eq!(values, [Some(7.into()), None, Some(7.into())]);
        }
    }
}

async fn versions_share_writes_and_not_loads(fleet: Fleet) {
    let (old, new) = (node(fleet.builder().version("1")).await, node(fleet.builder().version("2")).await);
    let (origin, on_old, on_new) = (Numbers::default(), root(&old), root(&new));
    assert_eq!(origin.fetch(&on_old, "k").await, (1, Source::Loader));
    assert_eq!(new.has("k").await, Ok(false));
    assert_eq!(origin.fetch(&on_new, "k").await, (2, Source::Loader));
    assert_eq!(origin.fetch(&on_old, "k").await, (1, Source::L1));
    assert_eq!(origin.fetch(&on_new.without_local(), "k").await, (2, Source::L2));
    new.delete("k").await.unwrap();
    level(&old, &new).await;
    assert_eq!(origin.fetch(&on_old, "k").await, (3, Source::Loader));
    new.set("k", &9).await.unwrap();
    level(&old, &new).await;
    assert_eq!(origin.fetch(&on_old, "k").await, (9, Source::L2));
    assert_eq!(new.stats().l2.damaged, 0);
}

async fn batches_keep_their_order(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    let keys: Vec<_> = (0..600).map(|n| format!("{{{n}")).collect();
    cache.set_many(keys.iter().zip(0..).chain([(&keys[599], 1000)])).await.unwrap();
    cache.delete_many(&keys[..300]).await.unwrap();
    let expected = (0..600).map(|n| (n >= 300).then(|| if n == 599 { 1000 } else { n }.into()));
    assert_eq!(cache.get_many::<u32>(&keys).await, Ok(expected.collect()));
    // Words that a Redis client might take for the start of a pub/sub message.
    cache.set_many([("a", "message"), ("b", "subscribe"), ("c", "")]).await.unwrap();
    let words = cache.get_many::<String>(["a", "b", "c"]).await.unwrap();
    assert_eq!(words.iter().flatten().map(|word| word.as_str()).collect::<Vec<_>>(), ["message", "subscribe", ""]);
}

async fn bad_input_changes_nothing(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    cache.set("k", "text").await.unwrap();
    let (long, huge) = ("k".repeat(1025), "v".repeat(8 << 20));
    assert_eq!(kind(cache.get::<u32>("k").await), ErrorKind::WrongType);
    assert_eq!(kind(cache.set("k", &huge).await), ErrorKind::TooLarge);
    assert_eq!(kind(cache.set("k", &1).tags((0..1023).map(|n| n.to_string())).await), ErrorKind::TooLarge);
    assert_eq!(kind(cache.set("k", &HashMap::from([((1, 2), 3)])).await), ErrorKind::Invalid);
    assert_eq!(kind(cache.set("k", &1).ttl(std::time::Duration::ZERO).await), ErrorKind::Invalid);
    assert_eq!(kind(cache.set_many([("k", 1), (&long, 1)]).await), ErrorKind::TooLarge);
    assert_eq!(kind(cache.delete_many(["k", &long]).await), ErrorKind::TooLarge);
    assert_eq!(cache.has(&long).await.unwrap_err().to_string(), "1025 bytes in a key is over the limit of 1024");
    assert_eq!(plain(cache.get::<String>("k").await).as_deref(), Some("text"));
    assert_eq!(kind(cache.get::<u32>("k").await), ErrorKind::WrongType);
    cache.set(&long[1..], &1).ttl(std::time::Duration::MAX).await.unwrap();
    assert_eq!(plain(cache.get(&long[1..]).await), Some(1));
}

async fn large_values_are_compressed_unless_told_otherwise(fleet: Fleet) {
    let (cache, text) = (node(fleet.builder()).await, json(200_000, 1));
    let as_text = cache.codec(GzipBase64);
    cache.set("gzip", &text).await.unwrap();
    cache.set("plain", &text).uncompressed().await.unwrap();
    as_text.set("text", &text).await.unwrap();
    let size = async |key| cache.stored_size(key).await.unwrap().unwrap();
    assert!(size("gzip").await < text.len() / 3 && size("plain").await > text.len());
    assert!((0..200).contains(&(size("text").await - GzipBase64.encode(&text).unwrap().len())));
    assert_eq!(kind(cache.get::<String>("text").await), ErrorKind::WrongType);
    for read in [cache.get("gzip").await, cache.get("plain").await, as_text.get("text").await] {
        assert_eq!(plain::<String>(read).unwrap(), text);
    }
}

#[tokio::test]
async fn an_embedded_store_refuses_what_it_cannot_hold() {
    let cache = Fleet::Embedded(tower_tiered_cache::EmbeddedStore::new(4096)).node();
    assert_eq!(kind(cache.set_if_absent("k", &json(8192, 1)).uncompressed().await), ErrorKind::Unavailable);
}
