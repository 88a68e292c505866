//! The token, invalidating, and the hottest URLs.

use std::time::Duration;

use rstest::rstest;
use serde_json::{Value, json};
use tower_tiered_cache::Cache;

use crate::shop::*;
use crate::support::*;

#[rstest]
#[case::missing(true, &[], "is missing")]
#[case::wrong(true, &[("x-cache-token", "guess")], "is wrong")]
#[case::one_of_two_lines(true, &[("x-cache-token", TOKEN), ("x-cache-token", "guess")], "is wrong")]
#[case::none_configured(false, &[("x-cache-token", "")], "no token configured")]
#[tokio::test(start_paused = true)]
async fn without_the_token_nothing_shows_a_url_or_changes(
    #[case] has_token: bool,
    #[case] headers: &[(&str, &str)],
    #[case] cause: &str,
    #[values(false, true)] is_wrapped: bool,
) {
    let cache = if has_token { cache() } else { Cache::builder("test").build().unwrap() };
    let app =
        if is_wrapped { shop(&cache).layer(tower_tiered_cache::CacheLayer::new(cache.clone())) } else { shop(&cache) };
    let private = get("/small/hush?hush").headers(&[("host", "hush.test"), ("x-team", "hush")]);
    for request in [&get("/small/hush?hush"), &private, &private, &get("/hush")] {
        request.to(&app).await;
    }
    for request in [
        ask("POST", "/_cache/invalidate").body(r#"{"all":true}"#),
        ask("POST", "/_cache/inspect").body(r#"{"url":"/small/hush?hush"}"#),
        get("/_cache/hottest"),
    ] {
        let reply = request.headers(headers).to(&app).await;
        assert!(reply.status == 403 && reply.text().contains(cause), "{reply:?}");
    }
    for route in ["", "/stats", "/metrics", "/health"] {
        let reply = get(&format!("/_cache{route}")).to(&app).await;
        assert!(reply.status == 200 && !reply.text().contains("hush") && !reply.text().contains(TOKEN), "{route}");
    }
    assert_eq!(private.to(&app).await.label(), "HIT-L1");
}

#[rstest]
#[case(json!({ "path": "/products/1" }), ["MISS", "HIT-L1", "HIT-L1"])]
#[case(json!({ "path": " https://shop.test/products/1/?x=1 " }), ["MISS", "HIT-L1", "HIT-L1"])]
#[case(json!({ "tag": " Products " }), ["MISS", "MISS", "HIT-L1"])]
#[case(json!({ "tag": "news, products" }), ["MISS", "MISS", "HIT-L1"])]
#[case(json!({ "tag": MARKUP }), ["MISS", "MISS", "HIT-L1"])]
#[case(json!({ "tag": "all" }), ["HIT-L1"; 3])]
#[case(json!({ "all": true }), ["MISS"; 3])]
#[tokio::test(start_paused = true)]
async fn invalidating_reaches_what_it_names_on_another_node(#[case] targets: Value, #[case] labels: [&str; 3]) {
    let fleet = Fleet::embedded();
    let (a, b) = (fleet.node(), fleet.node());
    let paths = ["/products/1", "/products/2", "/small/1"];
    for path in paths {
        get(path).to(&shop(&b)).await;
    }
    let reply = order("invalidate", targets).to(&shop(&a)).await;
    assert_eq!((reply.status, reply.json()), (200, json!({ "invalidation": "applied" })));
    received(&b, 1).await;
    for (path, label) in paths.into_iter().zip(labels) {
        assert_eq!(get(path).to(&shop(&b)).await.label(), label, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn bad_input_is_refused_with_what_was_expected() {
    let cache = cache();
    let targets = [
        json!({}),
        json!({ "all": false }),
        json!({ "path": " " }),
        json!({ "tag": "a", "paths": "/b" }),
        json!("all"),
    ];
    let urls = [json!({}), json!({ "url": " " }), json!({ "url": "ftp://shop.test/a" }), json!({ "url": "http://" })];
    for request in
        targets.map(|body| order("invalidate", body)).into_iter().chain(urls.map(|body| order("inspect", body)))
    {
        let reply = request.to(&shop(&cache)).await;
        assert!(reply.status == 400 && reply.text().starts_with("expected"), "{reply:?}");
    }
    assert_eq!(get("/_cache/invalidate").header("x-cache-token", TOKEN).to(&shop(&cache)).await.status, 405);
    assert_eq!(cache.stats().invalidations.sent, 0);
}

#[tokio::test(start_paused = true)]
async fn the_hottest_urls_are_exact_when_quiet_and_in_order_under_load() {
    let app = shop(&cache());
    let hottest = async || get("/_cache/hottest").header("x-cache-token", TOKEN).to(&app).await.json();
    for path in ["/small/1", "/small/2?a=b", "/small/2?a=b", "/cart"] {
        tokio::time::sleep(Duration::from_secs(1)).await;
        get(path).header("host", "shop.test").to(&app).await;
    }
    let entry = |path, requests| json!({ "host": "shop.test", "path": path, "recent_requests": requests });
    assert_eq!(hottest().await, json!([entry("/small/2?a=b", 2), entry("/small/1", 1)]));

    fastrand::seed(1);
    for number in 0..20_000 {
        get(&format!("/small/{}", if number % 2 == 0 { 0 } else { number % 100 })).to(&app).await;
    }
    assert_eq!(hottest().await[0]["path"], "/small/0");
}
