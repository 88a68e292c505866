//! The layer around a streaming HTTP client, so that any HTTP app can be put behind it.
//!
//! Settings: `UPSTREAM_URL` (unset: a small built-in origin), `CACHE_TTL_MS` (60000; 0 for plain
//! RFC 9111), `L1_TTL_MS`, `L1_MAX_BYTES`, `L1_METHODS` (`GET,HEAD`), and those in `common`.

mod common;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::uri::{Authority, Uri};
use axum::http::{HeaderMap, Method, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use common::{Example, Node, fail, millis, setting};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tower_tiered_cache::{CacheBuilder, CacheLayer};

const EXAMPLE: Example = Example {
    name: "proxy",
    port: 3007,
    hints: &["curl -i $URL/", "curl -i $URL/ -H 'X-Cache-Refresh: 1' -H 'X-Cache-Token: $TOKEN'", "curl $URL/stats"],
};

#[derive(Clone)]
struct Upstream {
    client: Client<HttpConnector, Body>,
    authority: Authority,
    prefix: String,
}

#[tokio::main]
async fn main() {
    let url = match setting::<Uri>("UPSTREAM_URL") {
        Some(url) => url,
        None => built_in_origin().await.unwrap_or_else(|cause| fail(cause)),
    };
    let Some(authority) = url.authority().filter(|_| url.scheme_str() == Some("http")) else {
        fail("UPSTREAM_URL must look like http://127.0.0.1:8080")
    };
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let upstream =
        Upstream { client, authority: authority.clone(), prefix: url.path().trim_end_matches('/').to_owned() };

    let ttl = millis("CACHE_TTL_MS", 60_000);
    let methods = setting("L1_METHODS").unwrap_or(String::from("GET,HEAD")).to_uppercase();
    let cached = |name: &str| [Method::GET, Method::HEAD].into_iter().find(|method| method == name.trim());
    let methods: Option<Vec<_>> = methods.split(',').map(cached).collect();
    let methods = methods.unwrap_or_else(|| fail("L1_METHODS must list GET, HEAD or both"));

    let configure = |mut cache: CacheBuilder| {
        if setting::<u64>("L1_TTL_MS").is_some() {
            cache = cache.l1_ttl(millis("L1_TTL_MS", 0));
        }
        cache.l1_max_bytes(setting("L1_MAX_BYTES").unwrap_or(64 << 20))
    };
    let app = |Node { cache, .. }| {
        let layer =
            if ttl.is_zero() { CacheLayer::rfc9111(cache.clone()) } else { CacheLayer::new(cache.clone()).ttl(ttl) };
        Router::new()
            .fallback(forward)
            .with_state(upstream.clone())
            .layer(layer.l1_methods(methods.clone()))
            .merge(common::stats(&cache))
            .nest("/_cache", cache.admin_router())
    };
    EXAMPLE.run(configure, app).await;
}

async fn forward(State(upstream): State<Upstream>, mut request: Request) -> Response {
    // HTTP/2 has the host in the URI.
    if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
        request.headers_mut().insert(header::HOST, host);
    }
    let target = format!("{}{}", upstream.prefix, request.uri().path_and_query().map_or("/", |target| target.as_str()));
    let Ok(uri) = Uri::builder().scheme("http").authority(upstream.authority).path_and_query(target).build() else {
        return (StatusCode::BAD_REQUEST, "the request's target is not a path\n").into_response();
    };
    *request.uri_mut() = uri;
    *request.version_mut() = Version::HTTP_11;
    drop_hop_by_hop(request.headers_mut());
    match upstream.client.request(request).await {
        Ok(mut response) => {
            drop_hop_by_hop(response.headers_mut());
            *response.version_mut() = Version::HTTP_11;
            response.into_response()
        }
        Err(cause) => (StatusCode::BAD_GATEWAY, format!("the upstream did not answer: {cause}\n")).into_response(),
    }
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(header::CONNECTION).iter().filter_map(|line| line.to_str().ok()).collect::<Vec<_>>().join(",");
    let listed = listed.split(',').map(|name| name.trim().to_lowercase());
    for name in listed
        .chain(["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"].map(String::from))
    {
        headers.remove(name);
    }
}

async fn built_in_origin() -> Result<Uri, Box<dyn std::error::Error>> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?).parse()?;
    let now = async |uri: Uri| format!("{uri} at {}\n", httpdate::fmt_http_date(std::time::SystemTime::now()));
    tokio::spawn(axum::serve(listener, Router::new().fallback(now)).into_future());
    Ok(url)
}
