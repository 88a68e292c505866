//! Shared by the integration tests.
#![allow(dead_code, unused_imports, unused_macros, unreachable_pub, reason = "each test crate uses a part of this")]

mod client;
mod example;
mod fleet;
mod origin;
mod redis;

use std::time::Duration;

pub use client::*;
pub use example::*;
pub use fleet::*;
pub use origin::*;
pub use redis::*;

/// Polls until `check` holds. The limit only turns a hang into a failure.
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(30);
    while !check().await {
        assert!(tokio::time::Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Varied JSON of about `bytes` bytes, the same for the same seed.
pub fn json(bytes: usize, seed: u64) -> String {
    const WORDS: [&str; 8] = ["teapot", "kettle", "saucer", "ladle", "whisk", "skillet", "grater", "colander"];
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut text = String::from("[");
    while text.len() + 2 < bytes {
        let (id, price, name, kind) = (rng.u32(..), rng.u16(..), WORDS[rng.usize(..8)], WORDS[rng.usize(..8)]);
        text += &format!(r#"{{"id":{id},"name":"{name} {kind}","price":{price},"inStock":{}}},"#, rng.bool());
    }
    text + "0]"
}
