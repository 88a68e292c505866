//! What makes two requests the same.

use axum::Router;
use axum::extract::OriginalUri;
use tower_tiered_cache::CacheLayer;

use crate::rig::*;
use crate::support::*;

/// With its own freshness, so that only the key can keep requests apart.
fn trusted() -> Rig {
    Rig::sending(&[("cache-control", "max-age=60")])
}

#[tokio::test(start_paused = true)]
async fn each_part_of_the_key_counts() {
    let uris = ["/p", "/P", "/p/", "/%70", "//p", "/p?", "/p?a=1&b=2", "/p?b=2&a=1", "http://a/p", "https://a/p"];
    let fields: [Fields<'_>; 9] = [
        &[("host", "b")],
        &[("host", "b:8080")],
        &[("host", "b"), ("host", "c")],
        &[("x-forwarded-host", "b")],
        &[("x-forwarded-host", "b, c")],
        &[("x-forwarded-proto", "https")],
        &[("forwarded", "host=b")],
        &[("forwarded", "proto=https")],
        &[("forwarded", "for=\"x;host=c\"")],
    ];
    let mut asks: Vec<_> = uris.map(get).into();
    asks.extend(fields.map(|fields| get("/p").headers(fields)));
    asks.push(get("http://a/p").header("host", "b"));
    let rig = trusted();
    for label in ["MISS", "HIT-L1"] {
        for (number, ask) in (1..).zip(&asks) {
            assert_eq!(rig.see(ask.clone()).await, format!("{label} {number}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn spellings_of_one_site_share_an_entry() {
    let rig = trusted();
    let clean =
        get("/p").header("host", "shop.test").header("x-forwarded-host", "a,b").header("forwarded", "proto=https");
    assert_eq!(rig.see(clean).await, "MISS 1");
    let untidy = [("x-forwarded-host", "A "), ("x-forwarded-host", "b"), ("forwarded", "for=10.0.0.1; Proto=HTTPS")];
    assert_eq!(rig.see(get("/p").header("host", "Shop.Test").headers(&untidy)).await, "HIT-L1 1");
}

#[tokio::test]
async fn the_host_counts_on_both_protocols_and_they_share_entries() {
    let rig = trusted();
    for (protocol, label) in [(Protocol::Http2, "MISS"), (Protocol::Http1, "HIT-L1")] {
        let server = serve(rig.app.clone(), protocol).await;
        for (host, number) in [("a.test", 1), ("b.test", 2)] {
            assert_eq!(see(&server, get("/p").header("host", host)).await, format!("{label} {number}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_layer_in_nested_routers_keys_on_the_original_uri() {
    let cache = cache();
    let echo = axum::routing::get(async |OriginalUri(uri): OriginalUri| uri.to_string());
    let api = Router::new().route("/p", echo).layer(CacheLayer::new(cache.clone()));
    let app = Router::new().nest("/v1", api.clone()).nest_service("/v2", api);
    for expected in ["MISS /v1/p", "MISS /v2/p", "HIT-L1 /v1/p", "HIT-L1 /v2/p"] {
        assert_eq!(see(&app, get(expected.split_once(' ').unwrap().1)).await, expected);
    }
    cache.invalidate_path("/v2/p").await;
    assert_eq!(see(&app, get("/v1/p")).await, "HIT-L1 /v1/p");
    assert_eq!(see(&app, get("/v2/p")).await, "MISS /v2/p");
}
