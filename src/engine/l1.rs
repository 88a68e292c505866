//! The in-process tier.
//!
//! moka decides what stays, but a hit does not go through it: each of its reads sends on one
//! shared channel, which costs more than the rest of a hit and does not scale across threads.
//! Hits use a lock-free index of the same entries, and moka hears of enough of them to choose well.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use moka::notification::RemovalCause;
use papaya::Guard;
use smallvec::SmallVec;

use super::entry::{AnyEntry, Entry, Payload};
use crate::clock::Moment;
use crate::counters::{Count, Counters};
use crate::key::Key;

/// What moka, the index and the allocator spend on an entry.
const OVERHEAD: usize = 600;
/// The index frees in batches. It is told not to wait for a batch after dropping this much.
const LARGE: u32 = 16 << 10;
/// moka hears of this many reads of an entry in each round, and a round ends when new entries
/// have come to a fraction of all. Reads matter to it only as fast as entries compete for room.
const READS_PER_ROUND: u32 = 4;
const ROUNDS_PER_TURNOVER: u64 = 8;

/// A hash of a key. Two keys with one hash take turns at its slot.
type Place = u64;

type Index = papaya::HashMap<Place, Slot, RandomState>;

struct Slot {
    /// Inline if it is short, which saves a hit one fetch from memory.
    key: SmallVec<[u8; 80]>,
    entry: AnyEntry,
    until: Moment,
    serial: u64,
    /// Runs from the start of the current round, one up for each read reported.
    reported: AtomicU32,
}

/// moka's view of a [`Slot`].
#[derive(Clone, Copy)]
struct Resident {
    serial: u64,
    weight: u32,
    ttl: Duration,
}

struct Expiry;

impl moka::Expiry<Place, Resident> for Expiry {
    fn expire_after_create(&self, _: &Place, resident: &Resident, _: Instant) -> Option<Duration> {
        Some(resident.ttl)
    }

    fn expire_after_update(&self, _: &Place, resident: &Resident, _: Instant, _: Option<Duration>) -> Option<Duration> {
        Some(resident.ttl)
    }
}

pub(super) struct L1 {
    index: Arc<Index>,
    policy: moka::sync::Cache<Place, Resident, RandomState>,
    hasher: foldhash::quality::RandomState,
    max_bytes: u64,
    ttl: Option<Duration>,
    /// Zero until L1 first fills to half. Before that, moka does not count reads anyway.
    round: AtomicU32,
    writes: Box<Writes>,
}

/// On a cache line apart from what hits read.
#[derive(Default)]
#[repr(align(128))]
struct Writes {
    serial: AtomicU64,
    this_round: AtomicU64,
    untidied_bytes: AtomicU64,
}

impl L1 {
    pub(super) fn new(max_bytes: u64, ttl: Option<Duration>, counters: Arc<Counters>) -> Self {
        let index = Arc::new(Index::default());
        let mirror = index.clone();
        let policy = moka::sync::Cache::builder()
            .max_capacity(max_bytes)
            .weigher(|_, resident: &Resident| resident.weight)
            .expire_after(Expiry)
            .eviction_listener(move |place: Arc<Place>, gone: Resident, cause| {
                let guard = mirror.guard();
                let _ = mirror.remove_if(&*place, |_, slot| slot.serial == gone.serial, &guard);
                if gone.weight >= LARGE {
                    guard.flush();
                }
                counters.add(Count::L1Eviction, (cause == RemovalCause::Size).into());
            })
            .build_with_hasher(RandomState::default());
        let hasher = Default::default();
        Self { index, policy, hasher, max_bytes, ttl, round: AtomicU32::new(0), writes: Box::default() }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.max_bytes > 0
    }

    #[inline]
    fn place_of(&self, key: &Key) -> Place {
        self.hasher.hash_one(key.as_bytes())
    }

    /// Keeps what [`L1::get`] returns alive.
    #[inline]
    pub(super) fn guard(&self) -> impl Guard + '_ {
        self.index.guard()
    }

    /// The entry under `key`, unless its time in L1 is over.
    #[inline]
    pub(super) fn get<'g>(&self, key: &Key, now: Moment, guard: &'g impl Guard) -> Option<&'g AnyEntry> {
        let place = self.place_of(key);
        let slot = self.index.get(&place, guard).filter(|slot| now < slot.until && *slot.key == *key.as_bytes())?;
        let round = self.round.load(Relaxed);
        let reported = slot.reported.load(Relaxed).wrapping_sub(round);
        if round != 0 && reported != READS_PER_ROUND {
            let reported = if reported < READS_PER_ROUND { reported } else { 0 };
            slot.reported.store(round.wrapping_add(reported + 1), Relaxed);
            self.policy.get(&place);
        }
        Some(&slot.entry)
    }

    pub(super) fn insert<V: Payload>(&self, key: &Key, entry: &Arc<Entry<V>>, now: Moment) {
        self.insert_until(key, entry, entry.copy_ends(now), now);
    }

    pub(super) fn insert_until<V: Payload>(&self, key: &Key, entry: &Arc<Entry<V>>, end: Moment, now: Moment) {
        // moka counts a key's popularity by its reads, including the one that missed.
        self.policy.get(&self.place_of(key));
        self.hold(key, entry, self.ttl.map_or(end, |ttl| end.min(now + ttl)), now);
        if self.writes.this_round.fetch_add(1, Relaxed) >= self.policy.entry_count() / ROUNDS_PER_TURNOVER
            && self.policy.weighted_size() >= self.max_bytes / 2
        {
            self.writes.this_round.store(0, Relaxed);
            self.round.fetch_add(READS_PER_ROUND + 1, Relaxed);
        }
    }

    /// Accounts for an entry that has grown, if it is still the one held.
    pub(super) fn reweigh<V: Payload>(&self, key: &Key, entry: &Arc<Entry<V>>, now: Moment) {
        let is_held = |slot: &&Slot| std::ptr::addr_eq(Arc::as_ptr(&slot.entry), Arc::as_ptr(entry));
        let until = self.index.pin().get(&self.place_of(key)).filter(is_held).map(|slot| slot.until);
        if let Some(until) = until {
            self.hold(key, entry, until, now);
        }
    }

    fn hold<V: Payload>(&self, key: &Key, entry: &Arc<Entry<V>>, until: Moment, now: Moment) {
        let weight = u32::try_from(OVERHEAD + key.as_bytes().len() + entry.weight());
        let Some(weight) = weight.ok().filter(|weight| u64::from(*weight) <= self.max_bytes) else {
            return self.remove(key);
        };
        let (place, key) = (self.place_of(key), SmallVec::from_slice(key.as_bytes()));
        let serial = self.writes.serial.fetch_add(1, Relaxed);
        let reported = self.round.load(Relaxed).into();
        // The index first, so that moka's eviction always finds the slot there to remove.
        self.index.pin().insert(place, Slot { key, entry: entry.clone(), until, serial, reported });
        self.policy.insert(place, Resident { serial, weight, ttl: until - now });
        // moka tidies after a number of writes, however large they are.
        if self.writes.untidied_bytes.fetch_add(weight.into(), Relaxed) + u64::from(weight) > self.max_bytes / 16 {
            self.tidy();
        }
    }

    pub(super) fn remove(&self, key: &Key) {
        self.policy.invalidate(&self.place_of(key));
    }

    pub(super) fn clear(&self) {
        self.policy.invalidate_all();
    }

    /// Shows `visit` every entry whose time in L1 is not over. moka hears of none.
    #[cfg(feature = "axum")]
    pub(super) fn scan(&self, now: Moment, mut visit: impl FnMut(&[u8], &AnyEntry)) {
        self.index.pin().values().filter(|slot| now < slot.until).for_each(|slot| visit(&slot.key, &slot.entry));
    }

    /// Frees what has expired or is over the budget. An idle moka would not.
    pub(super) fn tidy(&self) {
        self.writes.untidied_bytes.store(0, Relaxed);
        self.policy.run_pending_tasks();
    }

    /// The number of entries and their bytes.
    pub(super) fn size(&self) -> (u64, u64) {
        self.tidy();
        (self.policy.entry_count(), self.policy.weighted_size())
    }
}
