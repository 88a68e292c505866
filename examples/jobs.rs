//! Background jobs. A worker rebuilds a page, so that its next reader does not wait.
//!
//! Settings: `AMQP_URL` (unset: an in-process queue; needs `--features amqp`), `TRIES` (3),
//! `ORIGIN_LATENCY_MS` (250), and those in `common`.

mod common;

use std::cell::{OnceCell, RefCell};
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use common::{Example, Node, fail, millis, setting};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tower_tiered_cache::push::{Jobs, PushError, Refresher, Worker};
use tower_tiered_cache::{Cache, CacheLayer};

const EXAMPLE: Example = Example {
    name: "jobs",
    port: 3010,
    hints: &[
        "curl -X POST $URL/pages/1/rebuild",
        "curl -i $URL/pages/1                    # a hit, once the worker has built it",
        "curl -X POST $URL/pages/0/rebuild       # always fails: retried, then dead-lettered",
        "curl -X POST $URL/pages/99999/rebuild   # gone: evicted, and not retried",
        "curl $URL/stats",
    ],
};

const LAST_PAGE: u64 = 9999;

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let (tries, latency) = (setting("TRIES").unwrap_or(3), millis("ORIGIN_LATENCY_MS", 250));
    let (jobs, workers) = (OnceCell::new(), RefCell::new(Vec::new()));
    let app = |Node { cache, .. }| {
        let jobs: &Jobs = jobs.get_or_init(|| queue(&cache));
        let pages = Router::new()
            .route("/pages/{id}", get(move |Path(id)| page(id, latency)))
            .layer(CacheLayer::new(cache.clone()));
        let worker = jobs.worker().refresher(Refresher::new(pages.clone(), Body::empty)).tries(tries).start();
        workers.borrow_mut().push(worker.unwrap_or_else(|cause| fail(cause)));
        // Outside the layer, where a POST does not invalidate: the old page serves until the job runs.
        pages.route("/pages/{id}/rebuild", post(rebuild).with_state(jobs.clone())).merge(common::stats(&cache))
    };
    let started = async || {
        let workers = workers.take();
        for worker in &workers {
            worker.ready().await.unwrap_or_else(|cause| fail(format!("AMQP_URL: {cause}")));
        }
        workers
    };
    let finish = async |workers: Vec<Worker>| _ = join_all(workers.into_iter().map(Worker::shutdown)).await;
    EXAMPLE.run_with(|cache| cache, app, started, finish).await;
}

fn queue(cache: &Cache) -> Jobs {
    match setting::<String>("AMQP_URL") {
        None => Jobs::new(cache),
        #[cfg(feature = "amqp")]
        Some(url) => Jobs::amqp(cache, &url, "jobs").unwrap_or_else(|cause| fail(format!("AMQP_URL: {cause}"))),
        #[cfg(not(feature = "amqp"))]
        Some(_) => fail("AMQP_URL needs the feature `amqp`: cargo run --example jobs --features amqp"),
    }
}

async fn page(id: u64, latency: Duration) -> Result<Json<Value>, StatusCode> {
    tokio::time::sleep(latency).await;
    let built_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    match id {
        0 => Err(StatusCode::INTERNAL_SERVER_ERROR),
        1..=LAST_PAGE => Ok(Json(json!({ "id": id, "builtAt": built_at, "builtByPid": std::process::id() }))),
        _ => Err(StatusCode::NOT_FOUND),
    }
}

async fn rebuild(jobs: State<Jobs>, Path(id): Path<u64>, uri: Uri, headers: HeaderMap) -> (StatusCode, Json<Value>) {
    // The host is part of a page's key. An application would know its own.
    let host = uri.authority().map(|host| host.as_str()).or_else(|| headers.get("host")?.to_str().ok());
    let url = format!("http://{}/pages/{id}", host.unwrap_or_default());
    let (status, error) = match jobs.refresh(&url).await {
        Ok(()) => return (StatusCode::ACCEPTED, Json(json!({ "queued": url }))),
        Err(error @ PushError::Invalid(_)) => (StatusCode::BAD_REQUEST, error),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error),
    };
    (status, Json(json!({ "error": error.to_string() })))
}
