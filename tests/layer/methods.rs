//! GET, HEAD, and methods that are cached by their body.

use axum::Router;
use axum::body::Body;
use http::Method;
use tower::{Layer, ServiceExt};
use tower_tiered_cache::CacheLayer;

use crate::rig::*;
use crate::support::*;

#[tokio::test]
async fn head_is_answered_from_gets_entry_and_never_stored_as_it() {
    for protocol in PROTOCOLS {
        let routes = || Router::new().route("/p", axum::routing::get(async || "hello"));
        let inside = routes().layer(CacheLayer::new(cache()));
        let around = Router::new().fallback_service(CacheLayer::new(cache()).layer(routes()));
        for app in [inside, around] {
            let server = serve(app, protocol).await;
            for (method, expected) in
                [("HEAD", "PASS:head"), ("GET", "MISS hello"), ("HEAD", "HIT-L1"), ("GET", "HIT-L1 hello")]
            {
                let reply = ask(method, "/p").to(&server).await;
                assert_eq!((&*summary(&reply), reply.header("content-length")), (expected, "5"), "{protocol:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_handler_never_refreshes_gets_entry() {
    let handler =
        |body| async move || response(200, &[("cache-control", "max-age=1, stale-while-revalidate=60")], body);
    let app = Router::new().route("/p", axum::routing::get(handler("hello")).head(handler("")));
    let app = app.layer(CacheLayer::new(cache()));
    get("/p").to(&app).await;
    wait(2).await;
    assert_eq!(see(&app, ask("HEAD", "/p")).await, "STALE");
    idle().await;
    assert_eq!(get("/p").to(&app).await.text(), "hello");
}

#[tokio::test(start_paused = true)]
async fn a_method_without_l1_neither_reads_nor_fills_it() {
    let rig = Rig::with(|cache| CacheLayer::new(cache).l1_methods([Method::HEAD]), numbered(200, &[]));
    assert_eq!([rig.get("/p").await, rig.get("/p").await], ["MISS 1", "HIT-L2 1"]);
    assert_eq!(rig.cache.stats().l1.entries, 0);
    for (method, expected) in [("HEAD", "HIT-L2"), ("HEAD", "HIT-L1"), ("GET", "HIT-L2 1")] {
        assert_eq!(rig.see(ask(method, "/p")).await, expected);
    }
}

#[tokio::test]
async fn other_methods_and_gets_with_a_body_reach_the_handler() {
    for protocol in PROTOCOLS {
        let rig = Rig::sending(&[("cache-control", "public, max-age=60")]);
        let server = serve(rig.app.clone(), protocol).await;
        get("/p").to(&server).await;
        assert_eq!(see(&server, get("/p").body("query")).await, "PASS:request-body 2");
        for (number, method) in (3..).zip(["PUT", "PUT", "POST", "POST", "QUERY", "QUERY", "OPTIONS"]) {
            assert_eq!(see(&server, ask(method, "/p").body("same")).await, format!("PASS:method {number}"));
        }
    }
}

fn search(layer: CacheLayer) -> Router {
    let methods = [Method::POST, "QUERY".parse().unwrap()];
    Router::new().fallback(async |body: String| body).layer(layer.cache_by_body(methods, 8))
}

#[tokio::test(start_paused = true)]
async fn opted_in_methods_are_keyed_on_their_body_and_are_not_writes() {
    let app = search(CacheLayer::new(cache()));
    for label in ["MISS", "HIT-L1"] {
        assert_eq!(see(&app, get("/p")).await, label);
        for (method, kind, body) in
            [("POST", "a/a", "x"), ("POST", "a/a", "y"), ("POST", "b/b", "x"), ("QUERY", "a/a", "x")]
        {
            let ask = ask(method, "/p").header("content-type", kind).body(body);
            assert_eq!(see(&app, ask).await, format!("{label} {body}"));
        }
    }
    assert_eq!(see(&app, ask("POST", "/p").body("too long!")).await, "PASS:request-body too long!");
    assert_eq!(see(&app, ask("POST", "/p").body("x").header("cookie", "id=1")).await, "PASS:credentials x");
    assert_eq!(see(&app, ask("POST", "/p").body("x").header("x-cache-bypass", "1")).await, "BYPASS x");
    assert_eq!(see(&app, get("/p")).await, "HIT-L1");

    let unknown_length = Body::from_stream(tokio_stream::once(Ok::<_, std::io::Error>("x")));
    let response = app.oneshot(http::Request::post("/p").body(unknown_length).unwrap()).await.unwrap();
    assert_eq!(summary(&Reply::read(response).await), "PASS:request-body x");
}

#[tokio::test(start_paused = true)]
async fn l1_methods_apply_to_opted_in_methods() {
    let app = search(CacheLayer::new(cache()).l1_methods([Method::GET]));
    for expected in ["MISS x", "HIT-L2 x", "HIT-L2 x"] {
        assert_eq!(see(&app, ask("POST", "/p").body("x")).await, expected);
    }
}
