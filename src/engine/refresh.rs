//! Background refreshes: one for each key, and few in all.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::Engine;
use crate::key::{Digest, Key};

const MAX_REFRESHES: usize = 128;

#[derive(Default)]
pub(super) struct Refreshes(Mutex<HashSet<Digest>>);

struct Running(Arc<Engine>, Digest);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.refreshes.0.lock().remove(&self.1);
    }
}

impl Engine {
    /// Spawns `refresh`, unless the key has one already or there are too many. It should go
    /// through [`Engine::renew`], whose lease makes it the only one across all nodes.
    pub(crate) fn refresh_in_background(
        self: &Arc<Self>,
        key: &Key,
        refresh: impl Future<Output = ()> + Send + 'static,
    ) {
        let digest = key.digest();
        let admitted = {
            let mut running = self.refreshes.0.lock();
            running.len() < MAX_REFRESHES && running.insert(digest)
        };
        if !admitted {
            return;
        }
        let running = Running(self.clone(), digest);
        // With no client to give up on it, a handler that hangs would keep its place for ever.
        let limit = self.settings.max_wait.saturating_mul(6);
        self.tasks.spawn(async move {
            let _running = running;
            let _ = tokio::time::timeout(limit, refresh).await;
        });
    }
}
