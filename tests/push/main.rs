//! Change feeds and background jobs. `tests/run brokers` runs those that need Kafka or RabbitMQ.

#[cfg(feature = "amqp")]
mod amqp;
mod examples;
mod jobs;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "amqp")]
mod rabbitmq;
mod refresh;
mod stream;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "kafka")]
mod topic;
