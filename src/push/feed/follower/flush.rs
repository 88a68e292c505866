//! Writing the fold to L2.

use std::collections::HashSet;

use tokio::time::Instant;

use super::fold::{Pending, Ranked};
use super::{Follower, Replay};
use crate::counters::Count;
use crate::engine::Invalidation;
use crate::push::PushError;
use crate::push::feed::writer::{Write, write_all};
use crate::store::edit::Edited;
use crate::store::order::{Followed, Turn};
use crate::tag::Tag;

/// The writes between two looks at the clock.
const SLICE: usize = 8192;
/// Beyond this many, invalidations become one "all", and so do the L1 evictions for new keys.
const MAX_TAGS: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) enum Flushed {
    Everything,
    /// All that the fold had room for.
    Partial,
    /// The node must get level again first.
    Unfinished,
}

/// A set that becomes [`Tag::ALL`] when it is full.
#[derive(Default)]
pub(super) struct Tags(pub(super) HashSet<Tag>);

impl Tags {
    pub(super) fn add(&mut self, tag: Tag) {
        if self.0.len() >= MAX_TAGS || tag == Tag::ALL {
            self.0 = [Tag::ALL].into();
        } else if !self.0.contains(&Tag::ALL) {
            self.0.insert(tag);
        }
    }

    pub(super) fn to_vec(&self) -> Vec<Tag> {
        self.0.iter().copied().collect()
    }
}

impl Follower {
    /// Writes the values, and then invalidates.
    pub(super) async fn flush(&mut self, replay: &mut Replay) -> Result<Flushed, PushError> {
        let (mut rest, mut filled) = (replay.fold.take(), Tags::default());
        let finished = loop {
            let Some(level) = replay.lately_level().filter(|_| !self.health.stop.is_cancelled()) else {
                break Ok(false);
            };
            let slice: Vec<_> = rest.by_ref().take(SLICE).collect();
            if slice.is_empty() {
                break Ok(true);
            }
            if let Err(error) = self.write(replay, level, slice, &mut filled).await {
                break Err(error);
            }
        };
        rest.for_each(|(key, change)| replay.fold.keep(key, change));
        // A key that L2 had evicted may still have copies.
        filled.0.into_iter().for_each(|tag| self.cache.engine().outdate(tag));
        if !finished? {
            return Ok(Flushed::Unfinished);
        }
        if !replay.fold.settle(&replay.read) {
            return Ok(Flushed::Partial);
        }
        if self.told != replay.read || !self.marks.0.is_empty() {
            if self.cache.engine().invalidate(&self.marks.to_vec()).await == Invalidation::Pending {
                return Err(PushError::l2_is_down());
            }
            self.cache.engine().counters.add(Count::FeedApplied, self.marks.0.len());
            (self.told, self.marks) = (replay.read.clone(), Tags::default());
        }
        Ok(Flushed::Everything)
    }

    /// Gives back to the fold what is not done with.
    async fn write(
        &self,
        replay: &mut Replay,
        level: Instant,
        slice: Vec<(Ranked, Pending)>,
        filled: &mut Tags,
    ) -> Result<(), PushError> {
        // The record that overtook a change will take its place in the fold. If the node has been
        // level since and none has, it was from a topic that has been deleted and made again.
        let (waiting, due): (Vec<_>, Vec<_>) =
            slice.into_iter().partition(|(_, change)| change.overtaken.is_some_and(|(_, when)| when >= level));
        waiting.into_iter().for_each(|(key, change)| replay.fold.keep(key, change));
        let turn = |change: &Pending| {
            Some(Turn { order: change.order, despite: change.overtaken.map(|(by, _)| by), epoch: replay.epoch })
        };
        let writes = due.iter().map(|((_, key), change)| Write { key, json: change.json.as_ref(), turn: turn(change) });
        let results = write_all(&self.cache, &writes.collect::<Vec<_>>()).await;

        let (engine, mut outcome) = (self.cache.engine(), Ok(()));
        for ((key, change), result) in due.into_iter().zip(results) {
            let is_news = !self.told.covers(change.order);
            match result {
                Ok((Edited::Followed(Followed::Behind(by)), _)) if by.lane == change.order.lane => {
                    replay.fold.keep(key, Pending { overtaken: Some((by, Instant::now())), ..change });
                    continue;
                }
                Ok((Edited::Followed(Followed::OtherEpoch), _)) | Err(_) => {
                    outcome =
                        Err(result.err().unwrap_or_else(|| PushError::Unreachable("L2 has lost its data".into())));
                    replay.fold.keep(key, change);
                    continue;
                }
                Ok((Edited::Followed(Followed::Vacant), tag)) if is_news => filled.add(tag),
                // The node that wrote it tells the others, unless it dies first.
                Ok((Edited::Followed(Followed::Same), tag)) if is_news => engine.evict_local(tag),
                Ok(_) => {}
            }
            engine.counters.count(Count::FeedApplied);
        }
        outcome
    }
}
