//! A new topic: on the brokers in `KAFKA_BROKERS`, or else on librdkafka's mock cluster.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use tower_tiered_cache::Cache;
use tower_tiered_cache::push::{Feed, Kafka};

pub(crate) struct Topic {
    producer: ThreadedProducer<DefaultProducerContext>,
    pub(crate) mock: Option<MockCluster<'static, DefaultProducerContext>>,
    pub(crate) brokers: String,
    pub(crate) name: String,
}

impl Topic {
    pub(crate) async fn new(partitions: i32) -> Self {
        Self::compressed(partitions, "none").await
    }

    pub(crate) async fn compressed(partitions: i32, codec: &str) -> Self {
        let name = format!("tower-tiered-cache-test-{}", fastrand::u64(..));
        let given = std::env::var("KAFKA_BROKERS").ok().filter(|brokers| !brokers.trim().is_empty());
        let mock = given.is_none().then(|| MockCluster::new(3).unwrap());
        let brokers = given.unwrap_or_else(|| mock.as_ref().unwrap().bootstrap_servers());
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &brokers).set("reconnect.backoff.max.ms", "200");
        if let Some(mock) = &mock {
            mock.create_topic(&name, partitions, 1).unwrap();
        } else {
            let admin: AdminClient<_> = config.create().unwrap();
            let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
            admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        }
        config.set("enable.idempotence", "true").set("linger.ms", "0").set("compression.codec", codec);
        let producer = config.create().unwrap();
        Self { producer, mock, brokers, name }
    }

    pub(crate) fn source(&self) -> Kafka {
        Kafka::new(&self.brokers, &self.name)
    }

    /// A feed that has caught up.
    pub(crate) async fn feed(&self, cache: &Cache) -> Feed {
        let feed = Feed::kafka(cache, self.source()).unwrap();
        feed.ready().await.unwrap();
        feed
    }

    /// A value of `None` is a tombstone.
    pub(crate) fn send(&self, key: impl ToString, value: Option<impl ToString>) {
        let (key, value) = (key.to_string(), value.map(|value| value.to_string()));
        self.producer.send(BaseRecord { payload: value.as_ref(), ..BaseRecord::to(&self.name).key(&key) }).unwrap();
    }

    /// Returns once the broker has the records.
    pub(crate) fn publish(&self, records: impl IntoIterator<Item = (impl ToString, Option<impl ToString>)>) {
        records.into_iter().for_each(|(key, value)| self.send(key, value));
        self.producer.flush(Duration::from_secs(30)).unwrap();
    }
}
