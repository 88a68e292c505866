//! Typed values when Redis does not answer, is full, or holds something else.

use std::time::Duration;

use futures_util::future::join_all;
use tower_tiered_cache::{Cache, ErrorKind, L2State, Source};

use crate::common::*;
use crate::support::*;

/// A node behind a link that can be broken, and one that reaches Redis directly.
async fn split(fleet: &Fleet) -> (Link, Cache, Cache) {
    let link = Link::to(fleet.server().port);
    let far = node(fleet.builder().redis(link.url())).await;
    (link, far, node(fleet.builder()).await)
}

async fn cut(link: &Link, cache: &Cache) {
    link.cut();
    eventually("the node notices", async || cache.stats().l2.state == L2State::Down).await;
}

async fn heal(link: &Link, cache: &Cache) {
    link.heal();
    connected(cache).await;
}

/// Runs `calls` with their replies lost, and breaks the connection once they have been `applied`.
async fn unanswered<T>(
    link: &Link,
    cache: &Cache,
    calls: impl Future<Output = T>,
    applied: impl AsyncFnMut() -> bool,
) -> T {
    link.lose_replies();
    let (outcomes, ()) = tokio::join!(calls, async {
        eventually("Redis has applied them", applied).await;
        cut(link, cache).await;
    });
    heal(link, cache).await;
    outcomes
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn increments_whose_replies_are_lost_fail_and_count_once() {
    let fleet = Fleet::redis();
    let (link, far, near) = split(&fleet).await;
    let count = |cache: &Cache, calls| {
        join_all((0..calls).map(|_| cache.incr("k", 1).ttl(HOUR * 2).into_future()).collect::<Vec<_>>())
    };
    assert_eq!(far.incr("k", 1).ttl(HOUR).await, Ok(1));
    let lost = unanswered(&link, &far, count(&far, 49), async || plain(near.get("k").await) == Some(50)).await;
    assert!(lost.into_iter().all(|outcome| kind(outcome) == ErrorKind::Unavailable));
    let (on_far, on_near) = tokio::join!(count(&far, 75), count(&near, 75));
    let mut counts: Vec<_> = on_far.into_iter().chain(on_near).map(Result::unwrap).collect();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(51..=200));
    assert_left(&root(&near), "k", HOUR).await;
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_claim_whose_reply_is_lost_stands_and_is_not_told_that_it_lost() {
    let fleet = Fleet::redis();
    let (link, far, near) = split(&fleet).await;
    far.delete("k").await.unwrap();
    let claims = |cache: &Cache, ids: std::ops::Range<u8>| {
        join_all(ids.map(|n| cache.set_if_absent("k", &n).into_future()).collect::<Vec<_>>())
    };
    let lost = unanswered(&link, &far, claims(&far, 0..50), async || near.has("k").await.unwrap()).await;
    assert!(lost.into_iter().all(|outcome| kind(outcome) == ErrorKind::Unavailable));
    assert_eq!(tokio::join!(claims(&far, 50..75), claims(&near, 75..100)), (vec![Ok(false); 25], vec![Ok(false); 25]));
    assert!(plain::<u8>(far.get("k").await).unwrap() < 50);
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_write_whose_reply_is_lost_still_drops_other_copies() {
    let fleet = Fleet::redis();
    let (link, far, near) = split(&fleet).await;
    near.set("k", &1).ttl(HOUR).update_l1().await.unwrap();
    let applied = async || plain(near.without_local().get("k").await) == Some(2);
    assert_eq!(
        kind(unanswered(&link, &far, far.set("k", &2).ttl(HOUR).into_future(), applied).await),
        ErrorKind::Unavailable
    );
    eventually("the copy is dropped", async || plain(near.get("k").await) == Some(2)).await;
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn in_an_outage_fetch_loads_and_everything_else_fails() {
    let fleet = Fleet::redis();
    let ((link, far, near), origin) = (split(&fleet).await, Numbers::default());
    near.set("own", &7).ttl(HOUR).await.unwrap();
    cut(&link, &far).await;
    let kinds = [
        kind(far.get::<u32>("k").await),
        kind(far.has("k").await),
        kind(far.ttl("k").await),
        kind(far.touch("k", HOUR).await),
        kind(far.set("k", &1).await),
        kind(far.replace("k", &1).await),
        kind(far.set_if_absent("k", &1).await),
        kind(far.incr("k", 1).await),
        kind(far.delete("k").await),
        kind(far.namespace(1).clear().await),
    ];
    assert_eq!(kinds, [ErrorKind::Unavailable; 10]);
    assert_eq!(origin.fetch(&root(&far), "own").await, (1, Source::Loader));
    assert_eq!(origin.fetch(&root(&far), "own").await, (1, Source::L1));
    heal(&link, &far).await;
    assert_eq!((near.has("k").await, plain(near.get("own").await)), (Ok(false), Some(7)));
    eventually("the value that was set shows again", async || plain(far.get("own").await) == Some(7)).await;
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_write_that_fails_still_invalidates_what_was_loaded() {
    let fleet = Fleet::redis();
    let (link, far, near) = split(&fleet).await;
    let places = |cache: &Cache| [(root(cache), "deleted"), (root(cache), "set"), (scopes(cache)[1].clone(), "k")];
    let fetch = async |cache: &Cache, loaded: u8| {
        let fetch = async |(view, key): (tower_tiered_cache::View, &str)| {
            *view.fetch(key, async || Ok::<_, ()>(loaded)).ttl(HOUR).await.unwrap()
        };
        join_all(places(cache).map(fetch)).await
    };
    assert_eq!((fetch(&near, 1).await, fetch(&far, 0).await), (vec![1; 3], vec![1; 3]));
    cut(&link, &far).await;
    assert!(far.delete("deleted").await.is_err() && far.set("set", &9).await.is_err());
    assert!(far.namespace("ada").clear().await.is_err());
    assert_eq!(fetch(&far, 2).await, [2; 3]);
    heal(&link, &far).await;
    level(&near, &far).await;
    assert_eq!(fetch(&near, 3).await, [3; 3]);
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_full_redis_refuses_writes_and_still_deletes() {
    let fleet = Fleet::redis();
    let cache = node(fleet.builder()).await;
    for view in scopes(&cache) {
        view.set("k", &1).await.unwrap();
        fleet.server().ok(&["CONFIG", "SET", "maxmemory", "1"]);
        assert!(view.set("k", &2).await.unwrap_err().to_string().contains("OOM"));
        assert_eq!((kind(view.incr("n", 1).await), plain(view.get("k").await)), (ErrorKind::Unavailable, Some(1)));
        assert_eq!(Numbers::default().fetch(&view, "loaded").await, (1, Source::Loader));
        assert_eq!((view.delete("k").await, view.has("k").await), (Ok(()), Ok(false)));
        fleet.server().ok(&["CONFIG", "SET", "maxmemory", "0"]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_foreign_value_counts_as_absent() {
    let fleet = Fleet::redis();
    let (server, view) = (fleet.server(), node(fleet.builder()).await.without_local());
    view.set("k", &1).await.unwrap();
    let key = server.entry_keys().remove(0);
    for damage in [["SET", &key, "41"], ["SET", &key, &"junk".repeat(20)], ["LPUSH", &key, "message"]] {
        let spoil = || (server.cli(&["DEL", &key]), server.cli(&damage));
        spoil();
        assert_eq!(
            (view.has("k").await, view.replace("k", &1).await, view.incr("k", 1).await),
            (Ok(false), Ok(false), Ok(1))
        );
        spoil();
        assert_eq!(view.set_if_absent("k", &1).await, Ok(true));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_restart_keeps_what_was_set_and_drops_what_was_loaded() {
    let mut server = RedisServer::start();
    let cache = node(Cache::builder("test").redis(server.url()).redis_timeout(Duration::from_secs(10))).await;
    cache.set("set", &1).await.unwrap();
    cache.incr("counter", 1).await.unwrap();
    Numbers::default().fetch(&root(&cache), "deleted").await;
    server.ok(&["SAVE"]);
    cache.delete("deleted").await.unwrap();
    server.restart();
    let expected = Ok(vec![Some(1.into()), Some(1.into()), None]);
    eventually("it is back", async || cache.get_many::<u8>(["set", "counter", "deleted"]).await == expected).await;
}
