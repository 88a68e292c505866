//! The origin, and each cache in its best fair set-up.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, Response};
use redis::aio::ConnectionManager;
use tokio::runtime::{Builder, Runtime};
use tower::Service;
use tower_http_cache::backend::CacheBackend;
use tower_http_cache::backend::memory::InMemoryBackend;
use tower_http_cache::backend::redis::RedisBackend;
use tower_tiered_cache::{Cache, CacheBuilder};

use crate::data::json;

pub const OURS: &str = "tower-tiered-cache";
pub const THC: &str = "tower-http-cache";
pub const ARC: &str = "axum-response-cache";
pub const HOUR: Duration = Duration::from_secs(3600);
/// How many different bodies an origin has.
const BODIES: usize = 64;

/// Runs background tasks, and whatever needs a second thread.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// The defaults, with room and time for every entry.
pub fn ours() -> CacheBuilder {
    Cache::builder(format!("bench-{}", fastrand::u32(..))).ttl(HOUR).l1_max_bytes(8 << 30)
}

pub fn thc<B: CacheBackend>(backend: B, ttl: Duration) -> tower_http_cache::CacheLayer<B> {
    tower_http_cache::CacheLayer::builder(backend).ttl(ttl).build()
}

pub fn thc_memory() -> InMemoryBackend {
    InMemoryBackend::new(2_000_000)
}

pub async fn thc_redis(url: &str, namespace: &str) -> RedisBackend {
    RedisBackend::new(ConnectionManager::new(redis::Client::open(url).unwrap()).await.unwrap())
        .with_namespace(namespace)
}

/// What an origin serves: prebuilt JSON, chosen by the number that ends the path.
pub struct Site {
    bodies: Vec<Bytes>,
    headers: HeaderMap,
    calls: AtomicUsize,
}

impl Site {
    /// Never freed, so that no contender pays for counting references to it.
    pub fn new(size: usize, headers: &[(&'static str, &'static str)]) -> &'static Self {
        let headers = [("content-type", "application/json")].iter().chain(headers);
        Box::leak(Box::new(Self {
            bodies: (0..if size > 1 << 20 { 1 } else { BODIES }).map(|seed| json(size, seed as u64).into()).collect(),
            headers: headers.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect(),
            calls: AtomicUsize::new(0),
        }))
    }

    pub fn body(&self, path: &str) -> &Bytes {
        let id: usize = path.rsplit('/').next().and_then(|id| id.parse().ok()).unwrap_or(0);
        &self.bodies[id % self.bodies.len()]
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed)
    }

    pub fn respond<B: From<Bytes>>(&self, path: &str) -> Response<B> {
        let mut response = Response::new(self.body(path).clone().into());
        *response.headers_mut() = self.headers.clone();
        response
    }

    pub fn counted<B: From<Bytes>>(&self, path: &str) -> Response<B> {
        self.calls.fetch_add(1, Relaxed);
        self.respond(path)
    }

    /// A service that counts its calls.
    pub fn origin<B: From<Bytes>>(&'static self) -> Origin<B> {
        Origin(self, Self::counted)
    }

    /// The floor: a prebuilt response and nothing else.
    pub fn floor<B: From<Bytes>>(&'static self) -> Origin<B> {
        Origin(self, Self::respond)
    }
}

pub struct Origin<B>(&'static Site, fn(&Site, &str) -> Response<B>);

impl<B> Clone for Origin<B> {
    fn clone(&self) -> Self {
        Self(self.0, self.1)
    }
}

impl<B> Service<Request<Body>> for Origin<B> {
    type Response = Response<B>;
    type Error = Infallible;
    type Future = Answer<B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Answer<B> {
        Answer(self.clone(), request)
    }
}

/// Does its work when polled, as a handler does. axum-response-cache makes one for each hit too.
pub struct Answer<B>(Origin<B>, Request<Body>);

impl<B> Future for Answer<B> {
    type Output = Result<Response<B>, Infallible>;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        let Self(Origin(site, respond), request) = &*self;
        Poll::Ready(Ok(respond(site, request.uri().path())))
    }
}
