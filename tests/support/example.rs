//! Runs an example server as a process of its own.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Output, Stdio};

use super::{Protocol, RedisServer, TOKEN, Target, signal};

/// Stops when dropped.
pub struct Example {
    pub address: SocketAddr,
    pub child: Child,
}

/// `cargo test` builds the examples beside the tests; `cargo test --test NAME` does not.
fn command(name: &str, settings: &[(&str, &str)]) -> Command {
    let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    assert!(path.exists(), "the example is not built; run `cargo build --examples`");
    let mut command = Command::new(path);
    command.env_clear().env("PORT", "0").env("CACHE_TOKEN", TOKEN).envs(settings.iter().copied());
    command
}

impl Example {
    pub fn start(name: &str, settings: &[(&str, &str)]) -> Self {
        let mut child = command(name, settings).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let address = lines.find_map(|line| line.split_once("listening on http://")?.1.trim().parse().ok());
        std::thread::spawn(move || lines.count());
        Self { address: address.expect("the example ended without listening"), child }
    }

    /// On `redis` or the embedded L2, with a long timeout, so that a busy machine does not look like
    /// an outage.
    pub fn on(name: &str, redis: Option<&RedisServer>, settings: &[(&str, &str)]) -> Self {
        let url = redis.map(RedisServer::url).unwrap_or_default();
        Self::start(name, &[&[("REDIS_URL", &*url), ("REDIS_TIMEOUT_MS", "10000")], settings].concat())
    }

    /// Runs an example that should refuse to start, and returns what it said.
    pub fn refusal(name: &str, settings: &[(&str, &str)]) -> String {
        let Output { status, stderr, .. } = command(name, settings).output().unwrap();
        assert!(!status.success());
        String::from_utf8(stderr).unwrap()
    }

    /// Presses Ctrl-C, and checks that it ends cleanly.
    pub fn stop(mut self) {
        signal(&self.child, "INT");
        assert!(self.child.wait().unwrap().success());
    }
}

impl From<&Example> for Target {
    fn from(example: &Example) -> Self {
        Self::Socket(example.address, Protocol::Http1)
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
