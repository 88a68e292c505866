//! Keys whose last result could not be shared. Their readers go straight to the origin, instead
//! of waiting for each other and asking L2.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::quality::RandomState;

use crate::clock::Moment;
use crate::key::Key;
use crate::store::lease::Audience;

const CELLS: usize = 16_384;
/// A note lasts for the rest of the period in which it is made, and the next.
const PERIOD: Duration = Duration::from_secs(5);

/// A fixed table in which a new note may displace an old one. Losing one only costs time.
pub(crate) struct Notes {
    cells: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl Notes {
    pub(super) fn new() -> Self {
        Self { cells: (0..CELLS).map(|_| AtomicU64::new(0)).collect(), hasher: RandomState::default() }
    }

    /// The cell of a key, and what it holds if the key was noted in the current period.
    #[inline]
    fn locate(&self, key: &Key, audience: Audience, now: Moment) -> (&AtomicU64, u64) {
        let hash = self.hasher.hash_one((key.as_bytes(), audience));
        let period = now.0.unsigned_abs() / PERIOD.as_micros() as u64;
        (&self.cells[hash as usize % CELLS], hash.wrapping_add(period))
    }

    #[inline]
    pub(crate) fn has(&self, key: &Key, audience: Audience, now: Moment) -> bool {
        let (cell, current) = self.locate(key, audience, now);
        current.wrapping_sub(cell.load(Relaxed)) <= 1
    }

    #[inline]
    pub(crate) fn add(&self, key: &Key, audience: Audience, now: Moment) {
        let (cell, current) = self.locate(key, audience, now);
        if cell.load(Relaxed) != current {
            cell.store(current, Relaxed);
        }
    }

    pub(super) fn remove(&self, key: &Key, audience: Audience, now: Moment) {
        if self.has(key, audience, now) {
            self.locate(key, audience, now).0.store(0, Relaxed);
        }
    }
}
