//! Two ways to have a value in the cache before its first reader asks.
//!
//! | | With no broker | With one |
//! |---|---|---|
//! | [`Feed`]: puts, deletes and invalidations | Any `Stream` | Kafka (feature `kafka`) |
//! | [`Jobs`]: named tasks, and rebuilding pages | An in-process queue | RabbitMQ (feature `amqp`) |
//!
//! `docs/push.md` is the guide.

mod error;
mod feed;
mod health;
mod jobs;

pub use self::error::PushError;
pub use self::feed::{Change, Feed};
#[cfg(feature = "kafka")]
pub use self::feed::{Kafka, Record};
pub use self::jobs::{DeadJob, Jobs, Refresher, Worker, WorkerBuilder};
