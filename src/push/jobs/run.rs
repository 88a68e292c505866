//! One try of one job, and what becomes of it.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Jobs;
use super::job::Job;
use super::queue::{Delivery, Fate};
use crate::counters::Count;

pub(super) const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

pub(super) enum Outcome {
    Succeeded,
    /// There is nothing left to do it to.
    Gone,
    Failed(String),
    /// No other try would go better.
    Malformed(String),
}

/// Takes the arguments as JSON.
pub(super) type Task = Box<dyn Fn(&str) -> BoxFuture<'static, Outcome> + Send + Sync>;

pub(super) struct Runner {
    pub(super) jobs: Jobs,
    pub(super) tasks: HashMap<String, Task>,
    pub(super) tries: u32,
    pub(super) backoff: Duration,
    pub(super) timeout: Duration,
}

impl Runner {
    pub(super) async fn run(&self, Delivery { body, position, settle }: Delivery) {
        let (fate, count) = match Job::decode(&body) {
            Ok(job) => {
                tracing::info!(id = job.id, task = job.task, position, tries = job.tries, "job popped");
                let outcome = self.attempt(&job).await;
                self.judge(job, position, outcome)
            }
            Err(error) => {
                tracing::warn!(position, error, "malformed job; dead-lettered");
                (Fate::Dead(body), Count::JobMalformed)
            }
        };
        match settle(fate).await {
            Ok(()) => self.jobs.count(count),
            Err(error) => tracing::warn!(position, %error, "cannot settle a job; it will run again"),
        }
    }

    async fn attempt(&self, job: &Job) -> Outcome {
        // Not malformed: in a rolling deploy, the next worker may know it.
        let Some(task) = self.tasks.get(&job.task) else {
            return Outcome::Failed("the worker has no task of this name".into());
        };
        let attempt = AssertUnwindSafe(async { task(job.args.get()).await }).catch_unwind();
        match tokio::time::timeout(self.timeout, attempt).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Outcome::Failed("the task panicked".into()),
            Err(_) => Outcome::Failed(format!("the task took longer than {:?}", self.timeout)),
        }
    }

    fn judge(&self, job: Job, position: u64, outcome: Outcome) -> (Fate, Count) {
        match outcome {
            Outcome::Succeeded => (Fate::Done, Count::JobSucceeded),
            Outcome::Gone => (Fate::Done, Count::JobGone),
            Outcome::Malformed(error) => {
                tracing::warn!(id = job.id, task = job.task, position, error, "malformed job; dead-lettered");
                (Fate::Dead(job.failed(&error).encode()), Count::JobMalformed)
            }
            Outcome::Failed(error) if job.tries < self.tries - 1 => {
                let delay = self.backoff.saturating_mul(2u32.saturating_pow(job.tries)).min(LONGEST_BACKOFF);
                tracing::warn!(id = job.id, task = job.task, error, ?delay, "job failed; it will be retried");
                (Fate::Retry(job.failed(&error).encode(), delay), Count::JobRetried)
            }
            Outcome::Failed(error) => {
                tracing::error!(id = job.id, task = job.task, error, "job failed its last try; dead-lettered");
                (Fate::Dead(job.failed(&error).encode()), Count::JobDead)
            }
        }
    }
}
