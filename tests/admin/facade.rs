//! The `metrics` facade.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::shop::*;
use crate::support::*;

/// Each series by its name in Prometheus's syntax, and whether its cell holds the bits of a float.
#[derive(Default)]
struct Cells(Mutex<BTreeMap<String, (Arc<AtomicU64>, bool)>>);

impl Cells {
    fn cell(&self, key: &Key, is_float: bool) -> Arc<AtomicU64> {
        let labels: Vec<_> = key.labels().map(|label| format!("{}={:?}", label.key(), label.value())).collect();
        let series = format!("{}{{{}}}", key.name(), labels.join(","));
        self.0.lock().unwrap().entry(series).or_insert((Arc::default(), is_float)).0.clone()
    }

    fn lines(&self) -> Vec<String> {
        let value = |bits: u64, is_float| if is_float { f64::from_bits(bits) } else { bits as f64 };
        let cells = self.0.lock().unwrap();
        cells
            .iter()
            .map(|(series, (cell, is_float))| format!("{series} {}", value(cell.load(Relaxed), *is_float)))
            .collect()
    }
}

impl Recorder for Cells {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key, false))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key, true))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test(start_paused = true)]
async fn the_facade_gets_what_metrics_has_but_no_header_name_and_no_call_from_a_request() {
    let cells = Cells::default();
    let _installed = metrics::set_default_local_recorder(&cells);
    let app = shop(&cache());
    for request in [get("/products/1"), get("/products/1"), get("/products/1").header("x-team", "a"), get("/cart")] {
        request.to(&app).await;
    }
    assert_eq!(cells.lines(), [""; 0]);
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let text = get("/_cache/metrics").to(&app).await.text().replace("x-team", "(other)");
    let mut expected: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    expected.sort_unstable();
    assert_eq!(cells.lines(), expected);
}
