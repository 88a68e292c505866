//! The example servers, as processes.

use std::io::Write;

use crate::support::{Example, ask, eventually, get};

#[tokio::test]
async fn jobs_rebuilds_a_page_before_its_reader_comes() {
    let server = Example::start("jobs", &[("ORIGIN_LATENCY_MS", "0"), ("TRIES", "1")]);
    for (id, outcome) in [(1, "succeeded"), (0, "dead"), (99999, "gone")] {
        assert_eq!(ask("POST", &format!("/pages/{id}/rebuild")).to(&server).await.status, 202);
        eventually(outcome, async || get("/stats").to(&server).await.json()["jobs"][outcome] == 1).await;
    }
    let page = get("/pages/1").header("accept", "*/*").to(&server).await;
    assert_eq!((page.label(), &page.json()["id"]), ("HIT-L1", &1.into()));
    assert_eq!(ask("POST", "/pages/one/rebuild").to(&server).await.status, 400);
    server.stop();
}

#[tokio::test]
async fn cities_is_filled_from_its_input() {
    let mut server = Example::start("cities", &[("WORKERS", "2")]);
    let mut input = server.child.stdin.take().unwrap();
    let city = async |id: &str| get(&format!("/cities/{id}")).to(&server).await;
    assert_eq!((city("1").await.status, city(&"1".repeat(2000)).await.status), (404, 400));
    input.write_all(b"no comma\n\xff,1\n\n2,{\n 1 , {\"name\": \"Washington, D.C.\"}\r\n").unwrap();
    eventually("the city is there", async || city("1").await.status == 200).await;
    assert_eq!(city("1").await.json()["city"]["name"], "Washington, D.C.");
    input.write_all(b"1,\n").unwrap();
    eventually("the city is gone", async || city("1").await.status == 404).await;
    let stats = async || get("/stats").to(&server).await.json();
    let both = [stats().await, stats().await];
    assert!(both.iter().any(|stats| stats["feeds"]["malformed"] == 3));
    assert!(both.iter().all(|stats| stats["origin"]["calls"] == 0));
    server.stop();
}

#[test]
fn a_bad_setting_gets_a_clear_message() {
    assert!(Example::refusal("jobs", &[("TRIES", "0")]).contains("`tries`: it must be at least 1"));
    let expected = if cfg!(feature = "amqp") { "expected amqp://" } else { "--features amqp" };
    assert!(Example::refusal("jobs", &[("AMQP_URL", "rabbit")]).contains(expected));
    let expected = if cfg!(feature = "kafka") { "`topic`" } else { "--features kafka" };
    assert!(Example::refusal("cities", &[("KAFKA_BROKERS", "127.0.0.1:1"), ("KAFKA_TOPIC", "a b")]).contains(expected));
}
