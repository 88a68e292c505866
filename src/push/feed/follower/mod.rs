//! Keeps L2 in step with a log that other nodes follow too.
//!
//! No reader sees a value go back, because of three rules:
//!
//! 1. A node writes only while it has lately been level with the log, and then only the last change
//!    of each key. So a replay never writes history, whatever L2 has forgotten.
//! 2. Between nodes that are level, the order that L2 keeps of each key's last write decides.
//! 3. When L2 may have lost data, and those orders with it, the node starts again.

mod checkpoint;
mod flush;
mod fold;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep, timeout};

use self::checkpoint::Checkpoint;
use self::flush::{Flushed, Tags};
use self::fold::Fold;
use super::change::{Action, Change};
use super::writer::{Lag, RETRY};
use crate::cache::Cache;
use crate::counters::Count;
use crate::push::PushError;
use crate::push::health::Health;
use crate::stamp::Epoch;
use crate::store::order::{ORDER_TTL, Order};

/// How long having been level counts. It leaves time for a write to arrive before L2 forgets.
const LATELY: Duration = Duration::from_secs(ORDER_TTL.as_secs() / 3);
const REOPEN: Duration = Duration::from_secs(1);

/// What one reading of the log reports, in order.
pub(super) enum Event {
    Changes {
        changes: Vec<(Order, Change)>,
        unread: u64,
    },
    /// The broker answers.
    Reached {
        unread: u64,
    },
    /// Everything that was in the log at this time has been reported.
    Level {
        as_of: Instant,
    },
    Trouble(PushError),
}

pub(super) struct Follower {
    cache: Cache,
    name: String,
    max_bytes: usize,
    health: Health,
    lag: Lag,
    /// Some node has told all others of every change up to here. L2 has a copy for nodes that start.
    told: Checkpoint,
    marks: Tags,
}

/// The work on L2 in one of its epochs.
struct Replay {
    epoch: Epoch,
    fold: Fold,
    read: Checkpoint,
    unread: u64,
    level: Option<Instant>,
    /// The log's, and L2's.
    troubles: [Option<PushError>; 2],
    is_caught_up: bool,
}

/// Why a reading ended.
enum End {
    /// There are keys that did not fit.
    Partial,
    Broken,
    NewEpoch,
    Stopped,
}

impl Follower {
    pub(super) fn new(cache: &Cache, name: String, health: Health) -> Self {
        let (told, marks) = Default::default();
        Self { cache: cache.clone(), name, max_bytes: fold::MAX_BYTES, health, lag: Lag::new(cache), told, marks }
    }

    /// `open` starts a reading at the beginning of the log.
    pub(super) async fn run(mut self, open: impl Fn() -> Result<Receiver<Event>, String>) {
        while !self.health.stop.is_cancelled() {
            let pause = match self.replay(&open).await {
                Ok(End::NewEpoch) => {
                    tracing::warn!("L2 may have lost its data; the feed fills it again");
                    self.health.set(None);
                    continue;
                }
                Ok(_) => REOPEN,
                Err(error) => {
                    self.health.failing("the feed cannot start", error);
                    RETRY
                }
            };
            self.health.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn replay(&mut self, open: impl Fn() -> Result<Receiver<Event>, String>) -> Result<End, PushError> {
        // Before the log is opened, so that being level covers all that an earlier epoch had.
        let epoch = self.cache.engine().stamp().await.map_err(PushError::from_l2)?.epoch;
        if self.told == Checkpoint::default() {
            self.told = Checkpoint::load(&self.cache, &self.name).await;
        }
        let (fold, (read, troubles)) = (Fold::new(self.max_bytes), Default::default());
        let mut replay = Replay { epoch, fold, read, unread: 0, level: None, troubles, is_caught_up: false };
        loop {
            let events = open().map_err(PushError::Invalid)?;
            self.cache.engine().counters.count(Count::FeedReplay);
            (replay.read, replay.level) = Default::default();
            match self.follow(&mut replay, events).await {
                End::Partial => {}
                end => return Ok(end),
            }
        }
    }

    async fn follow(&mut self, replay: &mut Replay, mut events: Receiver<Event>) -> End {
        let (mut is_due, mut noted) = (false, self.told.clone());
        loop {
            let (mut batch, level) = (Vec::new(), replay.level);
            match self.health.stop.run_until_cancelled(timeout(RETRY, events.recv_many(&mut batch, 64))).await {
                None => return End::Stopped,
                Some(Ok(0)) => return End::Broken,
                Some(_) => is_due |= !batch.is_empty(),
            }
            batch.into_iter().for_each(|event| self.take(replay, event));
            if self.cache.engine().epoch() != replay.epoch {
                return End::NewEpoch;
            }
            if is_due && replay.lately_level().is_some() {
                self.report(replay);
                let flushed = self.flush(replay).await;
                replay.troubles[1] = flushed.clone().err();
                match flushed {
                    Ok(Flushed::Everything) => (is_due, replay.is_caught_up) = (false, true),
                    Ok(Flushed::Partial) => return End::Partial,
                    Ok(Flushed::Unfinished) => {}
                    Err(_) => {
                        // As any invalidation in an outage, these apply here at once.
                        drop(self.cache.engine().invalidate(&self.marks.to_vec()));
                        sleep(RETRY).await;
                    }
                }
            }
            if replay.level != level && noted != self.told && self.told.save(&self.cache, &self.name).await {
                noted = self.told.clone();
            }
            self.report(replay);
        }
    }

    fn take(&mut self, replay: &mut Replay, event: Event) {
        match event {
            Event::Level { as_of } => replay.level = Some(as_of),
            Event::Trouble(error) => replay.troubles[0] = Some(error),
            Event::Reached { unread } => (replay.unread, replay.troubles[0]) = (unread, None),
            Event::Changes { changes, unread } => {
                replay.unread = unread;
                for (order, change) in changes {
                    replay.read.advance(order);
                    match change.0 {
                        Action::Write(key, json) => replay.fold.add(key, json, order),
                        Action::Invalidate(_) if self.told.covers(order) => {}
                        Action::Invalidate(purge) => purge.marks().for_each(|tag| self.marks.add(tag)),
                        Action::Malformed(_) => self.cache.engine().counters.count(Count::FeedMalformed),
                    }
                }
            }
        }
    }

    fn report(&mut self, replay: &Replay) {
        self.lag.set((replay.unread as usize).saturating_add(replay.fold.len() + self.marks.0.len()));
        match replay.troubles.iter().flatten().next() {
            Some(error) => self.health.failing("the feed is held up", error.clone()),
            None => _ = self.health.set((replay.is_caught_up && replay.lately_level().is_some()).then_some(Ok(()))),
        }
    }
}

impl Replay {
    fn lately_level(&self) -> Option<Instant> {
        self.level.filter(|level| level.elapsed() < LATELY)
    }
}
