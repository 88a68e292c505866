//! The example servers, as processes.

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

#[test]
fn a_bad_setting_gets_a_clear_message() {
    assert!(Example::refusal("jobs", &[("TRIES", "0")]).contains("`tries`: it must be at least 1"));
    let expected = if cfg!(feature = "amqp") { "expected amqp://" } else { "--features amqp" };
    assert!(Example::refusal("jobs", &[("AMQP_URL", "rabbit")]).contains(expected));
}
