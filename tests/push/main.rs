//! Change feeds and background jobs. `tests/run brokers` runs those that need Kafka or RabbitMQ.

#[cfg(feature = "amqp")]
mod amqp;
mod examples;
mod jobs;
#[cfg(feature = "amqp")]
mod rabbitmq;
mod refresh;
#[path = "../support/mod.rs"]
mod support;
