//! Start-up code that the examples share.
//!
//! | Setting | Default |
//! |---|---|
//! | `PORT` | Each example has its own |
//! | `REDIS_URL` | Unset: the embedded L2 |
//! | `REDIS_TIMEOUT_MS` | 100 |
//! | `CACHE_TOKEN` | Unset: a random one, printed |
//! | `WORKERS` | 1. Each is a node with its own L1, and they take connections in turn |
#![allow(dead_code, reason = "each example uses a part of this")]

pub(crate) mod reply;

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower_tiered_cache::{Cache, CacheBuilder, EmbeddedStore};

/// Ends the program with a message.
pub(crate) fn fail(message: impl Display) -> ! {
    eprintln!("error: {message}");
    std::process::exit(2)
}

/// An environment variable, unless it is unset or blank.
pub(crate) fn setting<T: FromStr<Err: Display>>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    Some(text.trim().parse().unwrap_or_else(|cause| fail(format!("{name} is invalid: {cause}"))))
}

pub(crate) fn millis(name: &str, default: u64) -> Duration {
    Duration::from_millis(setting(name).unwrap_or(default))
}

/// One of the `WORKERS`.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) cache: Cache,
    pub(crate) worker: usize,
}

pub(crate) struct Example {
    pub(crate) name: &'static str,
    pub(crate) port: u16,
    /// Lines to print. `$URL` and `$TOKEN` are filled in.
    pub(crate) hints: &'static [&'static str],
}

impl Example {
    /// Serves an `app` for each worker until Ctrl-C.
    pub(crate) async fn run(self, configure: impl Fn(CacheBuilder) -> CacheBuilder, app: impl Fn(Node) -> Router) {
        self.run_with(configure, app, async || (), async |()| ()).await;
    }

    /// The same with work in the background. `started` runs once the apps are made, and `finish` gets
    /// its result after the last request.
    pub(crate) async fn run_with<T>(
        self,
        configure: impl Fn(CacheBuilder) -> CacheBuilder,
        app: impl Fn(Node) -> Router,
        started: impl AsyncFnOnce() -> T,
        finish: impl AsyncFnOnce(T),
    ) {
        let token = setting("CACHE_TOKEN").unwrap_or_else(|| format!("{:016x}", RandomState::new().hash_one(())));
        let builder = Cache::builder(self.name).token(&token).redis_timeout(millis("REDIS_TIMEOUT_MS", 100));
        let builder = configure(match setting::<String>("REDIS_URL") {
            Some(url) => builder.redis(url),
            None => builder.embedded(EmbeddedStore::default()),
        });
        let workers = setting("WORKERS").map_or(1, NonZeroUsize::get);
        let caches: Vec<_> =
            (0..workers).map(|_| builder.clone().build().unwrap_or_else(|cause| fail(cause))).collect();
        let apps: Vec<_> =
            caches.iter().enumerate().map(|(worker, cache)| app(Node { cache: cache.clone(), worker })).collect();
        let background = started().await;

        let port = setting("PORT").unwrap_or(self.port);
        let listener = TcpListener::bind(("127.0.0.1", port)).await;
        let listener = listener.unwrap_or_else(|cause| fail(format!("cannot listen on port {port}: {cause}")));
        let url = format!("http://{}", listener.local_addr().unwrap_or_else(|cause| fail(cause)));
        let banner = || {
            println!("{} is listening on {url}\nThe cache token is {token}. Try:", self.name);
            self.hints.iter().for_each(|hint| println!("  {}", hint.replace("$URL", &url).replace("$TOKEN", &token)));
        };
        // In this order, so that Ctrl-C is caught by the time that the address is printed.
        tokio::join!(biased; serve(listener, &apps), async { banner() });
        finish(background).await;
        for cache in caches {
            cache.shutdown().await;
        }
    }
}

/// `GET /stats`, to merge outside the cache layer.
pub(crate) fn stats(cache: &Cache) -> Router {
    let cache = cache.clone();
    Router::new().route("/stats", get(async move || ([("cache-control", "no-store")], axum::Json(cache.stats()))))
}

async fn serve(listener: TcpListener, apps: &[Router]) {
    let (server, connections) = (auto::Builder::new(TokioExecutor::new()), GracefulShutdown::new());
    let accept = async {
        for app in apps.iter().cycle() {
            let Ok((stream, _)) = listener.accept().await else { continue };
            let _ = stream.set_nodelay(true);
            let connection = server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(app.clone()));
            tokio::spawn(connections.watch(connection.into_owned()));
        }
    };
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => {}
        () = accept => {}
    }
    let _ = tokio::time::timeout(Duration::from_secs(5), connections.shutdown()).await;
}
