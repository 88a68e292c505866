//! Jobs on a real RabbitMQ. It is slow to start, so one test takes one server through every case.

use std::collections::HashSet;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use lapin::{Channel, Connection};
use tokio::sync::watch;
use tower_tiered_cache::push::{Jobs, PushError, Refresher};
use tower_tiered_cache::{Cache, CacheLayer};

use crate::jobs::{self, echoing, next_dead};
use crate::rabbitmq::RabbitMq;
use crate::support::{Example, ask, cache, eventually};

#[tokio::test]
#[ignore = "needs rabbitmq-server; `tests/run brokers` runs it"]
async fn on_rabbitmq() {
    let mut broker = RabbitMq::start().await;
    let queue = |name| Jobs::amqp(&cache(), &broker.url(), name).unwrap();
    jobs::a_failing_job_is_tried_exactly_tries_times(queue("failing")).await;
    jobs::shutdown_finishes_the_running_job_and_leaves_the_rest(queue("shutdown")).await;
    a_refused_login_is_a_clear_error(&broker).await;
    a_malformed_message_does_not_stop_those_behind_it(&broker).await;
    a_push_to_a_full_or_deleted_queue_is_an_error(&broker).await;
    every_job_runs_through_a_killed_worker_and_a_restarted_broker(&mut broker).await;
}

/// As a program in another language would have.
async fn channel(broker: &RabbitMq) -> Channel {
    let connection = Connection::connect(broker.url().trim_end_matches('/'), Default::default()).await.unwrap();
    connection.create_channel().await.unwrap()
}

async fn a_refused_login_is_a_clear_error(broker: &RabbitMq) {
    let url = broker.url().replace(":guest@", ":hunter2@");
    let jobs = Jobs::amqp(&cache(), &url, "refused").unwrap();
    let worker = echoing(&jobs).0.start().unwrap();
    for outcome in [jobs.push("echo", &1).await, worker.ready().await] {
        let Err(PushError::Refused(text)) = outcome else { panic!("{outcome:?}") };
        assert!(text.contains("Login was refused") && !text.contains("hunter2"), "{text}");
    }
    assert!(Example::refusal("jobs", &[("AMQP_URL", &url)]).contains("Login was refused"));
}

async fn a_malformed_message_does_not_stop_those_behind_it(broker: &RabbitMq) {
    let cache = cache();
    let jobs = Jobs::amqp(&cache, &broker.url(), "foreign").unwrap();
    let (worker, mut echoes) = echoing(&jobs);
    let worker = worker.concurrency(1).start().unwrap();
    worker.ready().await.unwrap();
    let channel = channel(broker).await;
    for body in [&b"\xff{"[..], br#"{"task": "echo", "args": 5}"#] {
        channel.basic_publish("".into(), "foreign".into(), Default::default(), body, Default::default()).await.unwrap();
    }
    assert_eq!(echoes.recv().await, Some(5));
    assert_eq!(next_dead(&jobs).await.args, "\u{fffd}{");
    assert_eq!(cache.stats().jobs.malformed, 1);
}

async fn a_push_to_a_full_or_deleted_queue_is_an_error(broker: &RabbitMq) {
    broker.ctl(&["set_policy", "short", "^deleted$", r#"{"max-length": 1}"#]);
    let jobs = Jobs::amqp(&cache(), &broker.url(), "deleted").unwrap();
    jobs.push("echo", &1).await.unwrap();
    assert_eq!(jobs.push("echo", &2).await, Err(PushError::Full));
    channel(broker).await.queue_delete("deleted".into(), Default::default()).await.unwrap();
    assert!(matches!(jobs.push("echo", &2).await, Err(PushError::Refused(_))));
    jobs.push("echo", &3).await.unwrap();
    let (worker, mut echoes) = echoing(&jobs);
    let _worker = worker.start().unwrap();
    assert_eq!(echoes.recv().await, Some(3));
}

async fn every_job_runs_through_a_killed_worker_and_a_restarted_broker(broker: &mut RabbitMq) {
    const JOBS: usize = 1000;
    // A process whose worker takes jobs and never finishes one.
    let doomed = Example::start("jobs", &[("AMQP_URL", &broker.url()), ("ORIGIN_LATENCY_MS", "600000")]);
    assert_eq!(ask("POST", "/pages/0/rebuild").to(&doomed).await.status, 202);
    let cache = cache();
    let jobs = Jobs::amqp(&cache, &broker.url(), "jobs").unwrap();
    for first in (1..JOBS).step_by(50) {
        let urls: Vec<_> = (first..JOBS.min(first + 50)).map(|id| format!("http://shop.test/pages/{id}")).collect();
        futures_util::future::try_join_all(urls.iter().map(|url| jobs.refresh(url))).await.unwrap();
    }
    let has_taken_jobs = async || ask("GET", "/stats").to(&doomed).await.json()["invalidations"]["sent"] == 4;
    eventually("the worker has its hands full", has_taken_jobs).await;
    drop(doomed);

    let (built, allowed) = (Arc::new(watch::Sender::new(HashSet::new())), watch::Sender::new(JOBS / 3));
    let worker = jobs.worker().refresher(Refresher::new(pages(&cache, &built, &allowed), Body::empty)).start().unwrap();
    eventually("a third have run", async || built.borrow().len() >= JOBS / 3).await;
    broker.kill();
    assert!(matches!(jobs.push("echo", &1).await, Err(PushError::Unreachable(_))));
    allowed.send_replace(usize::MAX);
    broker.restart().await;
    eventually("all have run", async || built.borrow().len() == JOBS).await;
    assert_eq!(*built.borrow(), (0..JOBS).collect());
    assert_eq!((worker.ready().await, jobs.take_dead().await), (Ok(()), Ok(None)));
    worker.shutdown().await;
}

/// Notes each page that it has `built`, and stalls after the `allowed` number.
fn pages(cache: &Cache, built: &Arc<watch::Sender<HashSet<usize>>>, allowed: &watch::Sender<usize>) -> Router {
    let (built, mut allowed) = (built.clone(), allowed.subscribe());
    let page = async move |Path(id)| {
        allowed.wait_for(|allowed| built.borrow().len() < *allowed).await.unwrap();
        built.send_modify(|built| _ = built.insert(id));
    };
    Router::new().route("/pages/{id}", axum::routing::get(page)).layer(CacheLayer::new(cache.clone()))
}

#[test]
fn a_bad_address_is_named_without_its_password() {
    for (url, queue, setting) in [
        ("localhost:5672", "jobs", "url"),
        ("http://me:hunter2@localhost", "jobs", "url"),
        ("amqp://localhost", "", "queue"),
        ("amqp://localhost", &"x".repeat(256), "queue"),
    ] {
        let error = Jobs::amqp(&cache(), url, queue).unwrap_err();
        assert!(error.setting() == setting && !error.to_string().contains("hunter2"), "{error}");
    }
}
