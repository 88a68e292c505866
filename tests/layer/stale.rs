//! Serving past a lifetime, and refreshing in the background.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Router;
use tokio::time::Instant;
use tower_tiered_cache::{Cache, CacheLayer, CacheTags, Purge, Stale};

use crate::rig::*;
use crate::support::*;

contract!(one_refresh_serves_all_nodes_and_nobody_waits_for_it, an_invalidation_defeats_a_background_refresh);

/// Entries are fresh for ten seconds.
fn policy(stale: Stale) -> impl Fn(Cache) -> CacheLayer {
    move |cache| CacheLayer::new(cache).ttl(secs(10)).stale(stale)
}

fn lenient() -> Stale {
    Stale::new().while_revalidate(secs(30)).if_error(secs(30))
}

/// Two nodes that both hold `/p` as stale.
async fn stale_nodes(fleet: &Fleet, origin: &Origin) -> ([Cache; 2], [Router; 2]) {
    let nodes = [fleet.node(), fleet.node()];
    let app = |node| {
        origin.router(|call| (CacheTags::new(["a"]), call.version)).layer(CacheLayer::new(node).stale(lenient()))
    };
    let apps = nodes.clone().map(app);
    for app in &apps {
        get("/p").to(app).await;
    }
    nodes[0].invalidate(Purge::new().path("/p").soft()).await;
    received(&nodes[1], 1).await;
    (nodes, apps)
}

async fn one_refresh_serves_all_nodes_and_nobody_waits_for_it(fleet: Fleet) {
    let origin = Origin::new();
    let (_nodes, apps) = stale_nodes(&fleet, &origin).await;
    origin.change();
    origin.hold();
    let refresh_ends = Instant::now() + Duration::from_millis(500);
    while Instant::now() < refresh_ends {
        for app in &apps {
            assert_eq!(see(app, get("/p")).await, "STALE v1");
        }
        idle().await;
    }
    origin.release();
    for app in &apps {
        eventually("the entry is refreshed", async || see(app, get("/p")).await == "HIT-L1 v2").await;
    }
    assert_eq!(origin.calls(), 2);
}

async fn an_invalidation_defeats_a_background_refresh(fleet: Fleet) {
    let origin = Origin::new();
    let ([a, b], apps) = stale_nodes(&fleet, &origin).await;
    origin.hold_next();
    assert_eq!(see(&apps[0], get("/p")).await, "STALE v1");
    origin.called(2).await;
    origin.change();
    b.invalidate_tag("a").await;
    received(&a, 1).await;
    origin.release();
    for app in apps.iter().cycle().take(4) {
        assert_eq!(get("/p").to(app).await.text(), "v2");
    }
}

#[tokio::test(start_paused = true)]
async fn stale_while_revalidate_comes_from_the_response_or_the_policy() {
    let table = [
        (Stale::new(), "", 10, "MISS 2"),
        (Stale::new(), "max-age=10, stale-while-revalidate=5", 14, "STALE 1"),
        (lenient(), "max-age=10, stale-while-revalidate=5", 15, "MISS 2"),
        (lenient(), "", 39, "STALE 1"),
        (lenient(), "", 40, "MISS 2"),
        (lenient(), "max-age=10", 10, "STALE 1"),
        (lenient(), "max-age=10, must-revalidate", 10, "MISS 2"),
        (lenient(), "max-age=10, proxy-revalidate, stale-while-revalidate=5", 10, "MISS 2"),
        (lenient(), "s-maxage=10", 10, "MISS 2"),
    ];
    for (stale, directives, age, expected) in table {
        let rig = Rig::with(policy(stale), numbered(200, &[("cache-control", directives)]));
        rig.get("/p").await;
        wait(age).await;
        assert_eq!(rig.get("/p").await, expected, "{directives} at {age}");
        idle().await;
        assert_eq!(rig.get("/p").await, "HIT-L1 2");
    }
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_failures_within_its_window() {
    let if_error = Stale::new().if_error(secs(30));
    let table = [
        (Stale::new(), "", 500, 10, 500),
        (Stale::new(), "max-age=10, stale-if-error=5", 503, 14, 200),
        (if_error, "", 500, 39, 200),
        (if_error, "", 408, 10, 200),
        (if_error, "", 500, 40, 500),
        (if_error, "", 404, 10, 404),
        (if_error, "max-age=10, must-revalidate", 500, 10, 500),
    ];
    for (stale, directives, status, age, expected) in table {
        let rig = Rig::with(policy(stale), failing(&[("cache-control", directives)], status));
        rig.get("/p").await;
        wait(age).await;
        assert_eq!(get("/p").to(&rig).await.status, expected, "{directives} {status} at {age}");
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_no_client_waits_or_sees_an_error() {
    for (stale, status) in [(Stale::new().if_error(secs(30)), 503), (lenient(), 503), (lenient(), 429)] {
        let rig = Rig::with(policy(stale), failing(&[], status));
        rig.get("/p").await;
        wait(10).await;
        for _ in 0..20 {
            let start = Instant::now();
            let replies = replies((0..10).map(|_| get("/p").spawn(&rig))).await;
            assert!(replies.iter().all(|reply| reply.status == 200 && reply.seen() == ("STALE", "1")));
            assert!(start.elapsed() < Duration::from_millis(5));
            wait(1).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_first_client_waits_for_a_handler_that_fails_slowly() {
    let rig = Rig::with(policy(Stale::new().if_error(secs(600))), |call| {
        response(if call.version == "v2" { 503 } else { 200 }, &[], call.version)
    });
    rig.get("/p").await;
    wait(10).await;
    rig.origin.change();
    rig.origin.hold();
    let first = get("/p").spawn(&rig);
    wait(2).await;
    rig.origin.hold();
    assert_eq!(summary(&first.await.unwrap()), "STALE v1");
    for attempt in 3..10 {
        for _ in 0..2 {
            assert_eq!(tokio::time::timeout(Duration::from_millis(5), rig.get("/p")).await.unwrap(), "STALE v1");
            wait(1).await;
        }
        assert_eq!(rig.origin.calls(), attempt);
        // Lets this attempt fail, and holds the next.
        rig.origin.hold();
        idle().await;
    }
    rig.origin.change();
    rig.origin.release();
    rig.get("/p").await;
    idle().await;
    assert_eq!(rig.get("/p").await, "HIT-L1 v3");
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_entry_is_served_stale_only_after_a_soft_purge() {
    for (value, expected) in [("1", "PASS:status 2"), ("1, soft", "STALE 1")] {
        let rig = Rig::with(policy(lenient()), failing(&[], 500));
        rig.get("/p").await;
        assert_eq!(rig.see(get("/p").order("x-cache-invalidate", value)).await, expected);
    }

    let rig = Rig::with(policy(Stale::new().if_error(secs(30))), failing(&[], 500));
    rig.get("/p").await;
    wait(10).await;
    rig.origin.hold();
    let in_flight = get("/p").spawn(&rig);
    rig.origin.called(2).await;
    rig.cache.invalidate_path("/p").await;
    rig.origin.release();
    assert_eq!(in_flight.await.unwrap().status, 500);
}

#[tokio::test(start_paused = true)]
async fn a_background_refresh_asks_for_the_whole_response() {
    let rig = Rig::with(policy(lenient()), |call| {
        response(200, &[], format!("{}{}{}", call.number, call.header("range"), call.header("if-none-match")))
    });
    rig.get("/p").await;
    wait(10).await;
    assert_eq!(rig.see(get("/p").header("range", "bytes=0-0").header("if-none-match", "\"x\"")).await, "STALE 1");
    idle().await;
    assert_eq!(rig.get("/p").await, "HIT-L1 2");
}

#[tokio::test(start_paused = true)]
async fn background_refreshes_are_bounded_in_number() {
    let rig = Rig::with(policy(lenient()), numbered(200, &[]));
    for label in ["MISS", "STALE"] {
        for number in 0..200 {
            assert_eq!(get(&format!("/{number}")).to(&rig).await.label(), label);
        }
        rig.origin.hold();
        wait(10).await;
    }
    assert_eq!(rig.origin.calls(), 200 + 128);
}

#[tokio::test(start_paused = true)]
async fn refresh_ahead_keeps_a_hot_entry_fresh_and_leaves_a_cold_one() {
    let rig = Rig::with(policy(Stale::new().refresh_ahead(secs(2))), numbered(200, &[]));
    rig.get("/cold").await;
    assert_eq!((lifetime(&rig, 30).await, rig.origin.calls()), (30, 5));
    assert_eq!(rig.get("/cold").await, "MISS 6");
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_lifetimes_and_only_shortens_them() {
    fastrand::seed(1);
    let mut lifetimes = BTreeSet::new();
    for _ in 0..20 {
        lifetimes.insert(lifetime(&Rig::with(policy(Stale::new().jitter(secs(4))), numbered(200, &[])), 99).await);
    }
    assert!(lifetimes.len() > 1 && lifetimes.iter().all(|seconds| (6..=10).contains(seconds)), "{lifetimes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_soft_timeout_serves_stale_while_the_load_goes_on() {
    let rig = Rig::with(policy(Stale::new().soft_timeout(secs(1))), numbered(200, &[]));
    rig.get("/p").await;
    wait(10).await;
    assert_eq!(rig.get("/p").await, "MISS 2");
    wait(10).await;
    rig.origin.hold();
    let start = Instant::now();
    let replies = replies((0..10).map(|_| get("/p").spawn(&rig))).await;
    assert!(replies.iter().all(|reply| reply.seen() == ("STALE", "2")));
    assert_eq!(start.elapsed().as_secs(), 1);
    rig.origin.release();
    idle().await;
    assert_eq!(rig.get("/p").await, "HIT-L1 3");
}
