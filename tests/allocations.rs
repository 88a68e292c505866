//! What an L1 hit allocates. The counter replaces the allocator, so this is a test crate of its own.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Request, Response};
use http_body_util::{Empty, Full};
use tower::{Layer, Service, service_fn};
use tower_tiered_cache::{Cache, CacheLayer};

const HITS: u64 = 10_000;

/// The mean, rounded down: one hit in some hundreds is sampled for the stats.
fn allocations(mut hit: impl FnMut()) -> u64 {
    allocation_counter::measure(|| (0..HITS).for_each(|_| hit())).count_total / HITS
}

#[tokio::test(start_paused = true)]
async fn an_l1_hit_allocates_no_more_than_a_prebuilt_response() {
    let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, "application/json".parse().unwrap())]);
    let body = Bytes::from("[1]".repeat(1000));
    let mut prebuilt = service_fn(move |_: Request<Empty<Bytes>>| {
        let mut response = Response::new(Full::new(body.clone()));
        *response.headers_mut() = headers.clone();
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut cached = CacheLayer::new(Cache::builder("test").build().unwrap()).layer(prebuilt.clone());
    let request = || {
        let request = Request::get("/products/1").header("host", "shop.test").header("accept-language", "en, fr");
        request.header("accept-encoding", "gzip, br").body(Empty::new()).unwrap()
    };
    cached.call(request()).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(12)).await;

    let floor = allocations(|| drop(prebuilt.call(request())));
    let hit = allocations(|| {
        let response = cached.call(request()).now_or_never().unwrap().unwrap();
        assert!(response.headers()["x-cache"] == "HIT-L1" && response.headers()["age"] == "12");
    });
    assert!(hit <= floor, "{hit} allocations for a hit, and {floor} with no cache");
}

#[tokio::test(start_paused = true)]
async fn a_typed_l1_hit_allocates_nothing() {
    let cache = Cache::builder("test").build().unwrap();
    let fetch = || cache.fetch("user:1", || async { Ok::<_, Infallible>(vec![1, 2, 3]) }).into_future();
    fetch().await.unwrap();
    assert_eq!(allocations(|| assert!(fetch().now_or_never().unwrap().is_ok())), 0);
    assert_eq!(allocations(|| assert!(cache.get::<Vec<i32>>("user:1").now_or_never().unwrap().unwrap().is_some())), 0);
}
