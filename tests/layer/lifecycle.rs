//! Building a cache, serving without axum, damaged values, and shutting down.

use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tower::{Layer, ServiceExt, service_fn};
use tower_tiered_cache::{Cache, CacheLayer, ControlHeaders, Invalidation, Stale};

use crate::rig::*;
use crate::support::*;

contract!(shutdown_delivers_what_is_under_way_and_later_requests_are_still_served);

#[test]
fn a_bad_setting_is_named_and_no_secret_is_printed() {
    let shop = || Cache::builder("shop").token("hunter2").redis("redis://ada:hunter2@127.0.0.1:1");
    let urls = [
        "",
        "ada:hunter2@127.0.0.1",
        "http://ada:hunter2@127.0.0.1",
        "redis://ada:hunter2@127.0.0.1:port",
        "redis://ada:hunter2@127.0.0.1/first",
        "redis://ada:hunter2/x@127.0.0.1",
        "redis://ada:1#hunter2@127.0.0.1",
    ];
    let same_names = ControlHeaders { tags: ControlHeaders::default().token, ..Default::default() };
    let others = [
        ("name", Cache::builder("")),
        ("name", Cache::builder("{shop}")),
        ("name", Cache::builder("x".repeat(65))),
        ("ttl", shop().ttl(Duration::ZERO)),
        ("l1_ttl", shop().l1_ttl(Duration::ZERO)),
        ("l1_max_bytes", shop().l1_max_bytes(64)),
        ("redis_timeout", shop().redis_timeout(Duration::ZERO)),
        ("max_wait", shop().max_wait(Duration::MAX)),
        ("token", shop().token(" ")),
        ("token", shop().token("hunter2\nhunter2")),
        ("control_headers", shop().control_headers(same_names)),
    ];
    for (setting, builder) in urls.map(|url| ("redis", shop().redis(url))).into_iter().chain(others) {
        let error = builder.clone().build().unwrap_err();
        assert!(error.setting() == setting && error.to_string().contains(setting), "{error}");
        assert!(!format!("{builder:?} {error} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn plain_hyper_needs_no_axum() {
    let hello = service_fn(async |request: Request<Incoming>| {
        Ok::<_, std::io::Error>(Response::new(request.uri().path().to_owned()))
    });
    let service = TowerToHyperService::new(CacheLayer::new(cache()).layer(hello));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let server = auto::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()).into_owned());
        }
    });
    for protocol in PROTOCOLS {
        for (method, expected) in
            [("PUT", "PASS:method /p"), ("GET", "MISS /p"), ("GET", "HIT-L1 /p"), ("HEAD", "HIT-L1")]
        {
            assert_eq!(see(Target::Socket(address, protocol), ask(method, "/p")).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_inner_services_error_is_kept_or_covered_by_a_stale_entry() {
    let handler = service_fn(async |request: Request<String>| match request.headers().contains_key("dnt") {
        true => Err("down"),
        false => Ok(Response::new(String::new())),
    });
    let service = CacheLayer::new(cache()).stale(Stale::new().if_error(secs(9))).layer(handler);
    let fail =
        async || service.clone().oneshot(Request::get("/").header("dnt", "1").body(String::new()).unwrap()).await;
    assert_eq!(fail().await.unwrap_err(), "down");
    service.clone().oneshot(Request::default()).await.unwrap();
    wait(60).await;
    assert_eq!(fail().await.unwrap().headers()["x-cache"], "STALE");
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_damaged_value_is_a_counted_miss_and_is_replaced() {
    let fleet = Fleet::redis();
    let (server, cache) = (fleet.server(), fleet.builder().l1_max_bytes(0).build().unwrap());
    let app = Origin::new().app_with(&cache, numbered(200, &[]));
    get("/p").to(&app).await;
    assert_eq!(see(&app, get("/p")).await, "HIT-L2 1");
    let key = server.entry_keys().remove(0);
    let cut_short = "redis.call('SET', KEYS[1], redis.call('GETRANGE', KEYS[1], 0, -2))";
    let damages: [&[&str]; 4] = [
        &["SETRANGE", &key, "40", "garbage"],
        &["APPEND", &key, "x"],
        &["EVAL", cut_short, "1", &key],
        &["SET", &key, "x"],
    ];
    for (number, damage) in (2..).zip(damages) {
        let counted = cache.stats().l2.damaged;
        server.cli(damage);
        assert_eq!(see(&app, get("/p")).await, format!("MISS {number}"), "{damage:?}");
        assert!(cache.stats().l2.damaged > counted, "{damage:?}");
        assert_eq!(see(&app, get("/p")).await, format!("HIT-L2 {number}"), "{damage:?}");
    }
}

async fn shutdown_delivers_what_is_under_way_and_later_requests_are_still_served(fleet: Fleet) {
    let (origin, cache) = (Origin::new(), fleet.node());
    let app = origin.app(&cache);
    get("/written").to(&app).await;
    origin.hold_next();
    let write = ask("PUT", "/written").spawn(&app);
    origin.called(2).await;
    get("/kept").to(&app).await;
    write.abort();
    drop(write.await);
    origin.change();
    assert_eq!(cache.shutdown().await, Invalidation::Applied);

    let next = origin.app(&fleet.node());
    assert_eq!([see(&next, get("/kept")).await, see(&next, get("/written")).await], ["HIT-L2 v1", "MISS v2"]);
    assert_eq!(see(&app, get("/late")).await, "MISS v2");
    assert_eq!(ask("PUT", "/late").to(&app).await.header("x-cache-invalidation"), "pending");
}
