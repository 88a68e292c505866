//! Inspection finds what clients get, and leaves no trace.

use std::time::Duration;

use axum::Router;
use rstest::rstest;
use serde_json::{Value, json};
use tower_tiered_cache::{CacheLayer, CacheTags};

use crate::shop::*;
use crate::support::*;

contract!(an_entry_is_described_from_either_tier_without_a_trace);

async fn entries(app: &Router, url: &str) -> Vec<Value> {
    let reply = order("inspect", json!({ "url": url })).header("host", "admin.internal").to(app).await;
    assert!(reply.status == 200 && !reply.text().contains(BODY_WORD) && !reply.text().contains("hush"), "{reply:?}");
    reply.json()["entries"].as_array().unwrap().clone()
}

async fn column(app: &Router, url: &str, field: &str) -> Value {
    entries(app, url).await.iter().map(|entry| entry[field].clone()).collect()
}

async fn an_entry_is_described_from_either_tier_without_a_trace(fleet: Fleet) {
    let (a, b) = (fleet.node(), fleet.node());
    let (app_a, app_b) = (shop(&a), shop(&b));
    connected(&b).await;
    let request = get("/products/1?page=2").headers(&[("host", "shop.test"), ("x-team", "hush")]);
    request.to(&app_a).await;
    eventually("it is in L2", async || column(&app_a, "/products/1?page=2", "l2_bytes").await[0].is_u64()).await;
    let before = (stats(&a), stats(&b));

    let [here] = &entries(&app_a, "/products/1?page=2").await[..] else { panic!("not one entry") };
    // This node has yet to see a request.
    let [there] = &entries(&app_b, "https://Shop.test/products/1?page=2#top").await[..] else {
        panic!("not one entry")
    };
    for (entry, tier) in [(here, "l1"), (there, "l2")] {
        let expected = json!({
            "tier": tier, "host": "shop.test", "status": 200, "fresh": true, "tags": ["products", MARKUP],
            "unnamed_tags": 0, "selected_by": ["x-team"], "body_bytes": json(4000, 1).len(),
            "gzip_bytes": a.stats().gzip.bytes_after, "l2_bytes": here["l2_bytes"],
        });
        expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&entry[field], value, "{field}"));
    }
    for url in ["/products/1", "/products/2?page=2", "http://other.test/products/1?page=2"] {
        assert_eq!(entries(&app_a, url).await, [] as [Value; 0], "{url}");
    }
    assert_eq!((stats(&a), stats(&b)), before);
    assert_eq!(request.to(&app_b).await.label(), "HIT-L2");

    a.invalidate_tag("products").await;
    assert_eq!(entries(&app_a, "/products/1?page=2").await, [] as [Value; 0]);
}

#[rstest]
#[tokio::test(start_paused = true)]
async fn every_variant_is_found_whatever_else_is_in_the_key(#[values(0, 1 << 20)] l1_bytes: u64) {
    let cache = Fleet::embedded().builder().version("7").l1_max_bytes(l1_bytes).build().unwrap();
    let header = |request: &http::request::Parts, name| request.headers[name].to_str().unwrap().to_owned();
    let inner = CacheLayer::new(cache.clone())
        .sort_query()
        .ignore_query_params(["utm_*"])
        .cache_if(move |request| header(request, "x-site") != "none")
        .key_part(move |request| header(request, "x-site"))
        .partition(move |request| Some(header(request, "x-user")));
    let app = Router::new().nest("/v1", routes().layer(inner)).layer(CacheLayer::new(cache.clone()));
    let app = app.nest("/_cache", cache.admin_router());
    for (user, language) in [("hush-a", "en"), ("hush-a", "fr"), ("hush-b", "en")] {
        let headers = [("x-user", user), ("accept-language", language), ("x-site", "hush"), ("host", "10.0.0.1")];
        let request = get("/v1/small/1?b=2&a=1").headers(&headers).header("x-forwarded-host", "shop.test");
        assert_eq!(request.to(&app).await.label(), "MISS");
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    let tier = if l1_bytes == 0 { "l2" } else { "l1" };
    for url in ["/v1/small/1?a=1&utm_x=y&b=2", "https://shop.test/v1/small/1?b=2&a=1"] {
        assert_eq!(column(&app, url, "tier").await, json!([tier, tier, tier]), "{url}");
    }
    let entry = &entries(&app, "/v1/small/1?a=1&b=2").await[0];
    let [age, left, unnamed] = ["age_ms", "fresh_for_ms", "unnamed_tags"].map(|field| entry[field].as_u64().unwrap());
    assert_eq!((age / 100, age + left, unnamed), (20, 60_000, 1));
}

#[tokio::test(start_paused = true)]
async fn a_url_is_found_as_people_type_it() {
    let app = shop(&cache());
    for (sent, typed) in [
        ("/small/caf%C3%A9?q=a%20b", " /small/café?q=a b "),
        ("/small/1?q='", "small/1?q='"),
        ("/small/2?to=http://a/b", "/small/2?to=http://a/b"),
        ("/", "HTTP://shop.test:80"),
    ] {
        get(sent).header("host", "shop.test").to(&app).await;
        assert_eq!(column(&app, typed, "host").await, json!(["shop.test"]), "{typed}");
    }
}

#[tokio::test(start_paused = true)]
async fn many_tags_and_variants_are_cut_short_and_say_so() {
    let (origin, cache) = (Origin::new(), cache());
    let app = origin.app_with(&cache, |_| CacheTags::new((0..500).map(|number| format!("tag:{number:05}"))));
    let app = app.nest("/_cache", cache.admin_router());
    for number in 0..60 {
        get("/p").header("x-team", &number.to_string()).to(&app).await;
    }
    let found = order("inspect", json!({ "url": "/p" })).to(&app).await.json();
    assert_eq!((found["entries"].as_array().unwrap().len(), &found["truncated"]), (50, &json!(true)));
    let entry = &found["entries"][0];
    assert_eq!((entry["tags"].as_array().unwrap().len(), &entry["unnamed_tags"]), (102, &json!(398)));
}
