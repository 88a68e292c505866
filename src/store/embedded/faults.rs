//! Makes the embedded store lose what a real server can lose. Only in tests.

use std::time::Duration;

use super::Embedded;
pub(crate) use super::values::faults::Snapshot;

/// Redis counts a new list of members as incomplete for this long.
const MEMBER_LEASE: Duration = Duration::from_secs(1);

impl Embedded {
    pub(crate) fn lose_marks(&self, max_marks: usize) {
        self.named.log.lock().lose_marks(max_marks, self.shared.clock.now() + MEMBER_LEASE);
    }

    pub(crate) fn lose_members(&self) {
        self.named.log.lock().lose_members(self.shared.clock.now() + MEMBER_LEASE);
    }

    pub(crate) fn lose_records(&self) {
        self.named.log.lock().lose_records();
    }

    pub(crate) fn evict(&self, choice: usize) {
        self.shared.values.lock().evict(choice);
    }

    pub(crate) fn damage(&self, choice: usize) {
        self.shared.values.lock().damage(choice);
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.shared.values.lock().snapshot()
    }

    pub(crate) fn restore(&self, snapshot: &Snapshot) {
        self.shared.values.lock().restore(snapshot);
    }

    pub(crate) fn leases(&self) -> usize {
        self.shared.values.lock().leases(self.shared.clock.now())
    }
}
