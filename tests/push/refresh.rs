//! The built-in task.

use axum::Router;
use axum::body::Body;
use http::{HeaderMap, StatusCode};
use tower_tiered_cache::Cache;
use tower_tiered_cache::push::{Jobs, PushError, Refresher};

use crate::jobs::next_dead;
use crate::support::{Ask, Fleet, Origin, Protocol, cache, connected, eventually, get, received, serve};

const URL: &str = "http://shop.test/a?b=1";

fn refresher(app: &Router) -> Refresher {
    Refresher::new(app.clone(), Body::empty)
}

/// Runs one refresh to its end.
async fn refresh(cache: &Cache, refresher: Refresher, url: &str) -> Jobs {
    let jobs = Jobs::new(cache);
    let ended = || {
        let stats = cache.stats().jobs;
        stats.succeeded + stats.gone + stats.dead
    };
    let (before, _worker) = (ended(), jobs.worker().refresher(refresher).start().unwrap());
    jobs.refresh(url).await.unwrap();
    eventually("the job ends", async || ended() > before).await;
    jobs
}

fn curl() -> Ask {
    get("/a?b=1").headers(&[("host", "shop.test"), ("accept", "*/*"), ("user-agent", "curl/8")])
}

#[tokio::test]
async fn a_refreshed_page_is_a_hit_for_real_clients_of_another_node() {
    let (fleet, origin) = (Fleet::embedded(), Origin::new());
    let (worker, web) = (fleet.node(), fleet.node());
    connected(&web).await;
    for (round, url, protocol) in [(1, URL, Protocol::Http1), (2, " HTTP://Shop.Test:80/a?b=1#top ", Protocol::Http2)] {
        refresh(&worker, refresher(&origin.app(&worker)), url).await;
        received(&web, round).await;
        let server = serve(origin.app(&web), protocol).await;
        assert_eq!(curl().to(&server).await.seen(), ("HIT-L2", &*format!("v{round}")));
        origin.change();
    }
    assert_eq!(origin.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_client_gets_its_variant() {
    let (cache, origin) = (cache(), Origin::new());
    let app = origin.app_with(&cache, |call| format!("{} {}", call.header("accept-language"), call.version));
    let ask = |language| get("/a?b=1").headers(&[("host", "shop.test"), ("accept-language", language)]);
    let client = |language: &str| HeaderMap::from_iter([(http::header::ACCEPT_LANGUAGE, language.parse().unwrap())]);
    ask("de").to(&app).await;
    origin.change();
    refresh(&cache, refresher(&app).client(client("en")).client(client("fr")), URL).await;
    assert_eq!(ask("en").to(&app).await.seen(), ("HIT-L1", "en v2"));
    assert_eq!(ask("fr").to(&app).await.seen(), ("HIT-L1", "fr v2"));
    assert_eq!(ask("de").to(&app).await.seen(), ("MISS", "de v2"));
}

#[tokio::test(start_paused = true)]
async fn an_https_page_is_a_hit_directly_and_behind_a_proxy() {
    let (cache, origin) = (cache(), Origin::new());
    let app = origin.app(&cache);
    refresh(&cache, refresher(&app), "https://shop.test").await;
    assert_eq!(get("https://shop.test/").header("accept", "*/*").to(&app).await.label(), "HIT-L1");

    let proxied = [("accept", "*/*"), ("x-forwarded-proto", "https")];
    let client = proxied.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    refresh(&cache, refresher(&app).client(client), "http://shop.test").await;
    assert_eq!(get("/").header("host", "shop.test").headers(&proxied).to(&app).await.label(), "HIT-L1");
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_gone_is_evicted_and_not_retried() {
    for status in [StatusCode::NOT_FOUND, StatusCode::GONE] {
        let (cache, origin) = (cache(), Origin::new());
        let app = origin.app_with(&cache, move |call| if call.number == 1 { StatusCode::OK } else { status });
        let other_host = get("/a").header("host", "www.shop.test");
        assert_eq!(other_host.to(&app).await.status, 200);
        let jobs = refresh(&cache, refresher(&app), URL).await;
        assert_eq!((origin.calls(), cache.stats().jobs.gone, jobs.take_dead().await), (2, 1, Ok(None)));
        assert_eq!(other_host.to(&app).await.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_fails_is_retried() {
    let (cache, origin) = (cache(), Origin::new());
    let app = origin.app_with(&cache, |_| StatusCode::BAD_GATEWAY);
    let jobs = refresh(&cache, refresher(&app), URL).await;
    assert_eq!(next_dead(&jobs).await.error, "the service answered 502 Bad Gateway");
    assert_eq!(origin.calls(), 3);
}

#[tokio::test]
async fn only_a_whole_url_is_queued() {
    let jobs = Jobs::new(&cache());
    for url in ["", "/a", "shop.test/a", "http:///a", "ftp://shop.test/a", "http://me:pw@shop.test/", "http://a b/"] {
        assert!(
            matches!(jobs.refresh(url).await, Err(PushError::Invalid(text)) if text.contains("whole URL")),
            "{url}"
        );
    }
}
