//! Clients cannot make the figures grow.

use axum::Router;
use tower_tiered_cache::{Cache, CacheLayer};

use crate::shop::*;
use crate::support::*;

/// Sends 100,000 requests, and checks that there are as many series after them as after 1,000.
async fn flood(request: impl Fn(u32) -> Ask) -> (Cache, Router) {
    let cache = Fleet::embedded().builder().l1_max_bytes(1 << 20).build().unwrap();
    let app = shop(&cache);
    let mut series = Vec::new();
    for numbers in [0..1_000, 1_000..100_000] {
        for number in numbers {
            request(number).to(&app).await;
            tokio::task::yield_now().await;
        }
        series.push(get("/_cache/metrics").to(&app).await.text().lines().count());
    }
    assert_eq!(series[0], series[1]);
    assert!(stats(&cache).to_string().len() < 5_000);
    (cache, app)
}

#[tokio::test(start_paused = true)]
#[ignore = "takes some seconds; tests/run runs it"]
async fn distinct_urls_do_not_grow_the_stats() {
    let (cache, _) =
        flood(|number| get(&format!("/{}/u{number}?q={number}", ["small", "lost"][number as usize % 2]))).await;
    let counted = cache.stats().routes.into_iter().map(|(template, route)| (template, route.misses));
    assert_eq!(Vec::from_iter(counted), [("(unmatched)".to_owned(), 50_000), ("/small/{id}".to_owned(), 50_000)]);
}

#[tokio::test(start_paused = true)]
#[ignore = "takes some seconds; tests/run runs it"]
async fn distinct_header_names_do_not_grow_the_stats_or_hide_a_real_one() {
    let (cache, app) = flood(|number| match number {
        0 => get("/small/1"),
        _ => get("/small/1").header(&format!("x-junk-{number}"), "1"),
    })
    .await;
    for number in 0..40 {
        get("/small/1").header("x-real", &number.to_string()).to(&app).await;
        get("/small/1").header(&format!("x-later-{number}-{}", "long".repeat(500)), "1").to(&app).await;
    }
    let splits = &cache.stats().routes["/small/{id}"].splits;
    assert_eq!((splits.len(), splits["x-real"], splits.values().sum()), (17, 40, 99_999 + 80));
    assert!(splits.keys().all(|name| name.len() <= 64));
}

#[tokio::test(start_paused = true)]
async fn templates_past_the_limit_count_as_other() {
    let cache = cache();
    let paths: Vec<_> = (0..300).map(|number| format!("/page{number}")).collect();
    let app = paths.iter().fold(Router::new(), |app, path| app.route(path, axum::routing::get(async || ())));
    let app = app.layer(CacheLayer::new(cache.clone()));
    for path in paths.iter().chain(&paths) {
        get(path).to(&app).await;
    }
    let routes = cache.stats().routes;
    assert_eq!((routes.len(), routes["(other)"].requests, routes["/page0"].requests), (257, 88, 2));
}
