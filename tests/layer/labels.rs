//! `X-Cache`, `Cache-Status` and the counters that go with them.

use sfv::{List, ListEntry, Parser};
use tower_tiered_cache::CacheLayer;

use crate::rig::*;
use crate::support::*;

/// The parameters of the last cache in the field, after checking it against RFC 9211.
fn parameters(field: &str) -> String {
    let list: List = Parser::new(field).parse().unwrap();
    let Some(ListEntry::Item(item)) = list.last() else { panic!("no item in {field}") };
    assert_eq!(item.bare_item.as_token().unwrap().as_str(), "tower-tiered-cache");
    let token = |name: &str| item.params.get(name).map(|value| value.as_token().unwrap().as_str());
    assert_ne!(item.params.contains_key("hit"), item.params.contains_key("fwd"), "{field}");
    assert!(token("fwd").is_none_or(|why| ["bypass", "method", "miss", "request", "stale"].contains(&why)));
    assert_ne!(token("detail"), Some(""));
    field.split_once("; ").unwrap().1.to_owned()
}

#[tokio::test(start_paused = true)]
async fn every_outcome_is_labelled_and_counted() {
    let rig = Rig::new(validating("max-age=10, stale-while-revalidate=10"));
    let mut replies = at_once(&rig, [get("/p"), get("/p")]).await;
    idle().await;
    for ask in
        [get("/p"), get("/p").header("x-cache-bypass", "l1"), get("/p").header("x-cache-bypass", "1"), ask("PUT", "/q")]
    {
        replies.push(ask.to(&rig).await);
    }
    let stats = rig.cache.stats();
    assert_eq!((stats.l1.hits, stats.l2.hits, stats.collapsed, stats.bypassed), (1, 1, 1, 1));
    assert_eq!((stats.passes["method"], stats.origin.calls, stats.origin.errors), (1, 3, 0));
    for seconds in [25, 15] {
        wait(seconds).await;
        replies.push(get("/p").to(&rig).await);
    }
    let seen: Vec<_> =
        replies.iter().map(|reply| format!("{} {}", reply.label(), parameters(reply.header("cache-status")))).collect();
    let expected = [
        "MISS fwd=miss; stored",
        "COLLAPSED fwd=miss; collapsed",
        "HIT-L1 hit; detail=l1",
        "HIT-L2 hit; detail=l2",
        "BYPASS fwd=bypass; detail=bypass",
        "PASS fwd=method; detail=method",
        "REVALIDATED fwd=stale; fwd-status=304",
        "STALE hit; detail=stale",
    ];
    assert_eq!(seen, expected);
    assert_eq!((rig.cache.stats().stale, rig.cache.stats().revalidated), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_pass_gives_its_reason() {
    let layer = |cache| CacheLayer::new(cache).cache_if(|request| request.uri != "/never");
    let rig = Rig::with(layer, numbered(503, &[]));
    let table = [
        (get("/never"), "fwd=bypass; detail=predicate"),
        (get(&format!("/{}", "x".repeat(20_000))), "fwd=bypass; detail=key-too-long"),
        (get("/p").header("if-match", "*"), "fwd=request; detail=precondition"),
        (get("/p").header("x-cache-refresh", "1"), "fwd=request; detail=control-header"),
        (ask("HEAD", "/p"), "fwd=miss; detail=head"),
        (get("/p"), "fwd=miss; detail=status"),
    ];
    for (ask, expected) in table {
        let reply = ask.to(&rig).await;
        assert_eq!((reply.label(), &*parameters(reply.header("cache-status"))), ("PASS", expected));
        assert_eq!(rig.cache.stats().passes[reply.detail()], 1);
    }
    assert_eq!(rig.cache.stats().origin.errors, 5);
}

#[tokio::test(start_paused = true)]
async fn every_reason_is_a_token_and_is_in_the_manual() {
    for reason in cache().stats().passes.keys() {
        assert!(sfv::TokenRef::from_str(reason).is_ok());
        assert!(include_str!("../../docs/caching.md").contains(&format!("| `{reason}` |")), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_behind_this_one_comes_first_and_only_when_it_was_asked() {
    let rig = Rig::sending(&[("cache-status", "upstream; hit"), ("x-cache", "HIT")]);
    for (label, caches) in [("MISS", 2), ("HIT-L1", 1)] {
        let reply = get("/p").to(&rig).await;
        assert_eq!(reply.headers.get_all("x-cache").iter().collect::<Vec<_>>(), [label]);
        assert_eq!(reply.headers.get_all("cache-status").iter().count(), caches);
        parameters(reply.header("cache-status"));
    }
}
