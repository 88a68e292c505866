//! Event counts. Each thread writes its own, so a hit touches no shared cache line.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use thread_local::ThreadLocal;

use crate::reason::Reason;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Count {
    L1Hit,
    L1Miss,
    L1Eviction,
    L2Hit,
    L2Miss,
    L2Error,
    L2Damaged,
    OriginCall,
    OriginError,
    Collapsed,
    Stale,
    Revalidated,
    Bypassed,
    InvalidationSent,
    InvalidationReceived,
    FeedApplied,
    FeedMalformed,
    FeedRefused,
    FeedReplay,
    FeedLagGained,
    FeedLagShed,
    JobPushed,
    JobSucceeded,
    JobRetried,
    JobDead,
    JobMalformed,
    JobGone,
    BeforeGzip,
    AfterGzip,
}

const COUNTS: usize = Count::AfterGzip as usize + 1;

#[repr(align(128))]
struct Cells([AtomicU64; COUNTS + Reason::ALL.len()]);

#[derive(Default)]
pub(crate) struct Counters(ThreadLocal<Cells>);

impl Counters {
    #[inline]
    pub(crate) fn count(&self, count: Count) {
        self.add(count, 1);
    }

    #[inline]
    pub(crate) fn add(&self, count: Count, amount: usize) {
        self.add_at(count as usize, amount as u64);
    }

    pub(crate) fn pass(&self, reason: Reason) {
        self.add_at(COUNTS + reason as usize, 1);
    }

    pub(crate) fn total(&self, count: Count) -> u64 {
        self.total_at(count as usize)
    }

    pub(crate) fn passes(&self, reason: Reason) -> u64 {
        self.total_at(COUNTS + reason as usize)
    }

    #[inline]
    fn add_at(&self, index: usize, amount: u64) {
        bump(&self.0.get_or(|| Cells(std::array::from_fn(|_| AtomicU64::new(0)))).0[index], amount);
    }

    fn total_at(&self, index: usize) -> u64 {
        self.0.iter().map(|cells| cells.0[index].load(Relaxed)).sum()
    }
}

/// Adds to a cell that only this thread writes, and returns the sum.
#[inline]
pub(crate) fn bump(cell: &AtomicU64, amount: u64) -> u64 {
    let sum = cell.load(Relaxed).wrapping_add(amount);
    cell.store(sum, Relaxed);
    sum
}
