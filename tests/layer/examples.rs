//! The `multilayer` and `proxy` examples, as processes.

use crate::rig::*;
use crate::support::*;

async fn tour(redis: Option<&RedisServer>) {
    let example = Example::on("multilayer", redis, &[("L1_TTL_MS", "1500"), ("ORIGIN_LATENCY_MS", "0")]);
    let product = async || get("/products/1").to(&example).await;
    let first = product().await;
    assert_eq!((first.label(), &first.json()["id"]), ("MISS", &1.into()));
    assert_eq!(product().await.seen(), ("HIT-L1", first.text()));
    eventually("L1 lets it go", async || product().await.seen() == ("HIT-L2", first.text())).await;
    assert_eq!(product().await.label(), "HIT-L1");
    for _ in 0..2 {
        get("/products/1/invalidate").to(&example).await;
        assert_eq!(product().await.label(), "MISS");
    }
    assert_eq!(get("/products/1").order("x-cache-invalidate", "tag=products").to(&example).await.label(), "MISS");
    assert_eq!(get("/products/teapot").to(&example).await.status, 400);
    assert_eq!(get("/stats").to(&example).await.json()["l2"]["hits"], 1);
    assert_eq!(get("/_cache/stats").to(&example).await.header("cache-control"), "no-store");
    example.stop();
}

#[tokio::test]
async fn multilayer_shows_each_tier_without_redis() {
    tour(None).await;
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn multilayer_shows_each_tier_on_redis() {
    tour(Some(&RedisServer::start())).await;
}

#[test]
fn a_bad_setting_gets_a_clear_message() {
    let table = [
        ("multilayer", "L1_TTL_MS", "soon", "L1_TTL_MS"),
        ("multilayer", "REDIS_URL", "localhost", "redis://"),
        ("proxy", "UPSTREAM_URL", "127.0.0.1:8080", "UPSTREAM_URL"),
        ("proxy", "L1_METHODS", "GET,PUT", "L1_METHODS"),
    ];
    for (example, name, value, message) in table {
        assert!(Example::refusal(example, &[(name, value)]).contains(message), "{name}");
    }
}

async fn upstream(origin: &Origin) -> (Server, String) {
    let echo = |call: Call| format!("{} {}{}", call.number, call.header("host"), call.request.uri());
    let server = serve(origin.router(echo), Protocol::Http1).await;
    let url = format!("http://{}", server.address);
    (server, url)
}

#[tokio::test]
async fn proxy_caches_any_upstream() {
    let table = [
        (("L1_METHODS", "get, head"), ["MISS 1", "HIT-L1 1"]),
        (("L1_METHODS", "HEAD"), ["MISS 1", "HIT-L2 1"]),
        (("L1_MAX_BYTES", "0"), ["MISS 1", "HIT-L2 1"]),
        (("CACHE_TTL_MS", "0"), ["PASS:no-lifetime 1", "PASS:no-lifetime 2"]),
    ];
    for (setting, expected) in table {
        let (_server, url) = upstream(&Origin::new()).await;
        let proxy = Example::on("proxy", None, &[("UPSTREAM_URL", &url), setting]);
        for (protocol, expected) in PROTOCOLS.into_iter().zip(expected) {
            assert_eq!(
                see(Target::Socket(proxy.address, protocol), get("/p?q")).await,
                format!("{expected} shop.test/p?q")
            );
        }
        // Off this thread, which has a connection to close.
        tokio::task::spawn_blocking(|| proxy.stop()).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn three_hundred_cold_requests_over_three_processes_make_one_call() {
    for (first_client_disconnects, calls) in [(false, 1), (true, 2)] {
        let (redis, origin) = (RedisServer::start(), Origin::new());
        let (_server, url) = upstream(&origin).await;
        let proxies = [(); 3].map(|()| Example::on("proxy", Some(&redis), &[("UPSTREAM_URL", &url)]));
        origin.hold_next();
        let first = get("/p").spawn(&proxies[0]);
        origin.called(1).await;
        let mut tasks: Vec<_> = proxies.iter().cycle().skip(1).take(299).map(|proxy| get("/p").spawn(proxy)).collect();
        for proxy in &proxies {
            eventually("it has missed", async || get("/stats").to(proxy).await.json()["l2"]["misses"] != 0).await;
        }
        if first_client_disconnects {
            first.abort();
        } else {
            origin.release();
            tasks.push(first);
        }
        assert!(replies(tasks).await.iter().all(|reply| reply.text() == format!("{calls} shop.test/p")));
        assert_eq!(origin.calls(), calls);
    }
}
