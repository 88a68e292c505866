//! The router works wherever it is put.

use axum::Router;
use rstest::rstest;
use serde_json::json;
use tower::Layer;
use tower_tiered_cache::CacheLayer;

use crate::shop::*;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Layering {
    Beside,
    Inside,
    InsideTwo,
    AroundTheRouter,
}

#[rstest]
#[case::nested(|admin| routes().nest("/_cache", admin), "/_cache")]
#[case::with_a_slash(|admin| routes().nest("/_cache/", admin), "/_cache/")]
#[case::as_a_service(|admin| routes().nest_service("/_cache", admin), "/_cache/")]
#[case::deep(|admin| routes().nest("/{team}", Router::new().nest("/cache", admin)), "/ops/cache")]
#[case::merged(|admin| routes().merge(admin), "/")]
#[tokio::test(start_paused = true)]
async fn nothing_of_it_is_cached_counted_or_taken_for_a_write(
    #[case] mount: fn(Router) -> Router,
    #[case] root: &str,
    #[values(Layering::Beside, Layering::Inside, Layering::InsideTwo, Layering::AroundTheRouter)] layering: Layering,
) {
    let cache = cache();
    let (app, layer) = (mount(cache.admin_router()), CacheLayer::new(cache.clone()));
    let app = match layering {
        Layering::Beside => app,
        Layering::Inside => app.layer(layer),
        Layering::InsideTwo => app.layer(layer.clone()).layer(layer),
        Layering::AroundTheRouter => Router::new().fallback_service(layer.layer(app)),
    };
    let at = |route: &str| format!("{}/{route}", root.trim_end_matches('/'));
    let with_token = |method, route| ask(method, &at(route)).header("x-cache-token", TOKEN);
    let requests = [
        (get(root), 200),
        (get(&at("stats")), 200),
        (get(&at("metrics")), 200),
        (get(&at("health")), 200),
        (with_token("GET", "hottest"), 200),
        (get(&at("hottest")), 403),
        (with_token("POST", "inspect").body(json!({ "url": "/small/1" }).to_string()), 200),
        (with_token("POST", "invalidate").body(json!({ "tag": "a" }).to_string()), 200),
        (with_token("POST", "stats"), 405),
    ];
    for (request, status) in requests.iter().chain(&requests) {
        let reply = request.to(&app).await;
        assert_eq!((reply.status, reply.header("cache-control")), (*status, "no-store"), "{reply:?}");
    }
    let stats = cache.stats();
    assert_eq!((stats.l1.entries, stats.l1.misses, stats.origin.calls, stats.routes.len()), (0, 0, 0, 0));
    assert_eq!(stats.invalidations.sent, 2);
}

#[tokio::test]
async fn the_page_allows_only_its_own_script_and_style() {
    let app = shop(&cache());
    let (first, second) = (get("/_cache").to(&app).await, get("/_cache").to(&app).await);
    let policy = first.header("content-security-policy");
    let nonce = policy.split("'nonce-").nth(1).unwrap().split('\'').next().unwrap();
    assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe") && !policy.contains("http"));
    assert_eq!(first.text().matches(nonce).count(), 2);
    assert!(!second.text().contains(nonce));
}
