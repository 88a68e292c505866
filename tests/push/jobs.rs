//! Jobs on the in-process queue. What takes a `Jobs` runs on RabbitMQ too.

use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tower_tiered_cache::push::{DeadJob, Jobs, PushError, WorkerBuilder};

use crate::support::{cache, eventually};

const BACKOFF: Duration = Duration::from_millis(100);

pub(crate) async fn next_dead(jobs: &Jobs) -> DeadJob {
    let mut dead = None;
    eventually("a job is dead-lettered", async || {
        dead = jobs.take_dead().await.unwrap();
        dead.is_some()
    })
    .await;
    dead.unwrap()
}

/// A worker whose task `echo` reports its argument.
pub(crate) fn echoing(jobs: &Jobs) -> (WorkerBuilder, mpsc::UnboundedReceiver<u128>) {
    let (echo, echoes) = mpsc::unbounded_channel();
    (jobs.worker().task("echo", move |number: u128| ready(echo.send(number))).backoff(BACKOFF), echoes)
}

pub(crate) async fn a_failing_job_is_tried_exactly_tries_times(jobs: Jobs) {
    let (tried, mut tries) = mpsc::unbounded_channel();
    let fail = move |_: [u8; 2]| ready(tried.send(Instant::now()).map_err(|_| "").and(Err("out of \"ink\"")));
    let (worker, mut echoes) = echoing(&jobs);
    let worker = worker.task("print", fail).tries(4).concurrency(1).start().unwrap();
    jobs.push("print", &[1, 2]).await.unwrap();
    jobs.push("echo", &u128::MAX).await.unwrap();
    assert_eq!(echoes.recv().await, Some(u128::MAX));

    let dead = next_dead(&jobs).await;
    assert_eq!((&*dead.task, &*dead.args, dead.tries, &*dead.error), ("print", "[1,2]", 4, "out of \"ink\""));
    worker.shutdown().await;
    let times: Vec<_> = std::iter::from_fn(|| tries.try_recv().ok()).collect();
    assert_eq!(times.len(), 4);
    for (pair, factor) in times.windows(2).zip([1, 2, 4]) {
        // A broker counts in whole milliseconds.
        assert!(pair[1] - pair[0] >= BACKOFF * factor - Duration::from_millis(1));
    }
    assert_eq!(jobs.take_dead().await, Ok(None));
}

pub(crate) async fn shutdown_finishes_the_running_job_and_leaves_the_rest(jobs: Jobs) {
    let (gate, (report, mut reports)) = (Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
    let held = gate.clone();
    let slow = move |number: u8| {
        let (held, report) = (held.clone(), report.clone());
        async move {
            report.send(("began", number))?;
            drop(held.acquire().await);
            report.send(("ended", number))
        }
    };
    let worker = jobs.worker().task("echo", slow).concurrency(1).start().unwrap();
    for number in [1, 2] {
        jobs.push("echo", &number).await.unwrap();
    }
    assert_eq!(reports.recv().await, Some(("began", 1)));
    let mut shutdown = Box::pin(worker.shutdown());
    assert_eq!((&mut shutdown).now_or_never(), None);
    gate.add_permits(1);
    shutdown.await;
    assert_eq!(reports.try_recv(), Ok(("ended", 1)));
    assert_eq!(reports.recv().await, None);

    let (worker, mut echoes) = echoing(&jobs);
    let _worker = worker.concurrency(1).start().unwrap();
    assert_eq!(echoes.recv().await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn retries_end_in_the_dead_letter_queue() {
    let cache = cache();
    a_failing_job_is_tried_exactly_tries_times(Jobs::new(&cache)).await;
    let stats = cache.stats().jobs;
    assert_eq!((stats.pushed, stats.succeeded, stats.retried, stats.dead), (2, 1, 3, 1));
}

#[tokio::test(start_paused = true)]
async fn shutdown_is_graceful() {
    shutdown_finishes_the_running_job_and_leaves_the_rest(Jobs::new(&cache())).await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_job_does_not_stop_those_behind_it() {
    let cache = cache();
    let jobs = Jobs::new(&cache);
    let (worker, mut echoes) = echoing(&jobs);
    let worker = worker.task("hang", |()| pending::<Result<(), String>>()).timeout(Duration::from_secs(1));
    let worker = worker.task("panic", |()| -> std::future::Ready<Result<(), String>> { panic!("as planned") });
    let _worker = worker.tries(2).concurrency(1).start().unwrap();
    for (task, tries, error) in
        [("echo", 1, "wrong arguments"), ("other", 2, "no task"), ("panic", 2, "panicked"), ("hang", 2, "longer than")]
    {
        jobs.push(task, &()).await.unwrap();
        jobs.push("echo", &7).await.unwrap();
        assert_eq!(echoes.recv().await, Some(7));
        let dead = next_dead(&jobs).await;
        assert!(dead.task == task && dead.tries == tries && dead.error.contains(error), "{dead:?}");
    }
    assert_eq!((cache.stats().jobs.malformed, cache.stats().jobs.dead), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_push_past_a_limit_is_refused() {
    let cache = cache();
    let jobs = Jobs::with_capacity(&cache, 2);
    assert!(matches!(jobs.push("echo", &"x".repeat(64 << 10)).await, Err(PushError::Invalid(_))));
    for expected in [Ok(()), Ok(()), Err(PushError::Full)] {
        assert_eq!(jobs.push("echo", &1).await, expected);
    }
    let (worker, _echoes) = echoing(&jobs);
    let _worker = worker.start().unwrap();
    eventually("both have run", async || cache.stats().jobs.succeeded == 2).await;
    assert_eq!(jobs.push("echo", &1).await, Ok(()));
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let jobs = Jobs::new(&cache());
    let worker = || echoing(&jobs).0;
    for (worker, setting) in [
        (worker().tries(0), "tries"),
        (worker().concurrency(0), "concurrency"),
        (worker().backoff(Duration::MAX), "backoff"),
        (worker().timeout(Duration::ZERO), "timeout"),
        (jobs.worker(), "task"),
    ] {
        assert_eq!(worker.start().unwrap_err().setting(), setting);
    }
}
