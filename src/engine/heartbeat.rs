//! The node's background task. It writes to the log, checks the log's epoch and head, and brings
//! the node back from an outage. These calls run one at a time, so answers arrive in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::ledger::Tick;
use super::{Consistency, Engine, Invalidation};
use crate::clock::{Alignment, Moment};
use crate::counters::Count;
use crate::stamp::{Position, Stamp};
use crate::store::StoreError;
use crate::store::breaker::State;
use crate::store::log::{Append, Change, Membership, Pulse};
use crate::tag::Tag;

pub(super) const INTERVAL: Duration = Duration::from_millis(250);
pub(super) const RETRY: Duration = Duration::from_millis(100);
/// The most marks, and the most evictions, in one record.
const RECORD_TAGS: usize = 512;
/// For this long after a failover, the old primary may have taken records that the new one lacks.
const SPLIT_BRAIN: Duration = Duration::from_secs(30);
/// How long a shutdown waits for loads and writes in the background.
const DRAIN: Duration = Duration::from_secs(2);

/// What the latest heartbeat achieved.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    /// The log has everything that was in the backlog at this tick.
    pub(super) delivered: Tick,
    pub(super) head: Stamp,
    pub(super) applied_by_all: Position,
}

/// Lets the task start again if its runtime goes away under it.
struct Running(Arc<Engine>);

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.stop.is_cancelled() {
            self.0.breaker.open_quietly();
            self.0.store.close();
            self.0.stopped.cancel();
        } else {
            self.0.running.store(false, Release);
        }
    }
}

impl Engine {
    /// Starts the background task, if there is a runtime and it is not running.
    pub(super) fn start(self: &Arc<Self>) {
        if !self.running.load(Acquire)
            && let Ok(runtime) = Handle::try_current()
            && !self.running.swap(true, AcqRel)
        {
            let running = Running(self.clone());
            runtime.spawn(async move {
                let engine = &running.0;
                tokio::select! {
                    biased;
                    () = Heart { engine, last_mark: Moment::DISTANT_PAST }.run() => {}
                    () = engine.follow_log() => {}
                    () = engine.tidy_l1() => {}
                }
            });
        }
    }

    /// Tells the background task to finish what is pending and end.
    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }

    pub(crate) async fn shutdown(self: &Arc<Self>) -> Invalidation {
        self.start();
        self.stop();
        self.stopped.cancelled().await;
        if self.ledger.unsent() == 0 { Invalidation::Applied } else { Invalidation::Pending }
    }

    /// Whether L2 may be used. Waits only if the node has not been in contact lately and has had no
    /// failure either: at the start, or after the process was suspended.
    pub(super) async fn l2_ready(self: &Arc<Self>) -> bool {
        self.start();
        let is_ready = || self.breaker.state() == State::Up && self.ledger.is_trusted(self.clock.now());
        if is_ready() {
            return true;
        }
        if self.breaker.is_down() {
            return false;
        }
        self.breaker.wake.notify_one();
        let ready = self.await_progress(self.settings.l2_timeout, |_| is_ready()).await.is_some();
        match (ready, self.breaker.state()) {
            (true, _) => {}
            // Connecting may take longer than a request can wait. If it fails, the heartbeat says why.
            (false, State::Connecting) => _ = self.breaker.open_quietly(),
            (false, _) => self.breaker.open("no heartbeat in time"),
        }
        ready
    }

    /// Does not wait while the breaker is open.
    pub(super) async fn await_progress(
        &self,
        limit: Duration,
        enough: impl FnMut(&Progress) -> bool,
    ) -> Option<Progress> {
        let mut progress = self.progress.subscribe();
        let reached = async { progress.wait_for(enough).await.ok().map(|progress| *progress) };
        tokio::select! {
            biased;
            reached = timeout(limit, reached) => reached.ok().flatten(),
            () = self.breaker.opened() => None,
        }
    }

    async fn tidy_l1(&self) {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.l1.tidy();
            #[cfg(feature = "metrics")]
            crate::facade::publish(&self.name, self.stats());
        }
    }
}

struct Heart<'a> {
    engine: &'a Arc<Engine>,
    /// When this node last wrote a mark.
    last_mark: Moment,
}

impl Heart<'_> {
    async fn run(mut self) {
        let engine = self.engine;
        let drained = async {
            engine.stop.cancelled().await;
            engine.tasks.close();
            let _ = timeout(DRAIN, engine.tasks.wait()).await;
            if engine.repeats.next_due().is_some() {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::pin!(drained);
        loop {
            let answered = self.beat().await;
            let pause = if engine.breaker.is_down() { RETRY } else { INTERVAL };
            let pause = engine.repeats.next_due().map_or(pause, |due| pause.min(due - engine.clock.now()));
            tokio::select! {
                biased;
                () = &mut drained => break,
                () = engine.breaker.wake.notified(), if answered => {}
                () = sleep(pause) => {}
            }
        }
        self.mark_repeats();
        if engine.ledger.unsent() > 0 {
            self.beat().await;
        }
    }

    fn mark_repeats(&self) {
        let due = self.engine.repeats.take_due(self.engine.clock.now());
        if !due.is_empty() {
            self.engine.ledger.mark(&due);
        }
    }

    /// Whether the store answered.
    async fn beat(&mut self) -> bool {
        self.mark_repeats();
        let Err(error) = self.try_beat().await else { return true };
        self.engine.counters.add(Count::L2Error, self.engine.breaker.open_quietly().into());
        self.engine.breaker.explain(&error.to_string());
        false
    }

    async fn try_beat(&mut self) -> Result<(), StoreError> {
        let engine = self.engine;
        let (delivered, pulse) = self.deliver().await?;
        let is_level = match engine.breaker.state() {
            State::Up => false,
            State::Connecting => true,
            State::DownSince(since) => engine.ledger.confirmed() >= since,
        };
        let probed = if is_level { engine.store.probe().await.map(|()| engine.breaker.close()) } else { Ok(()) };
        engine.progress.send_replace(Progress { delivered, head: pulse.head, applied_by_all: pulse.applied_by_all });
        probed
    }

    /// Sends the whole backlog, or one empty append.
    async fn deliver(&mut self) -> Result<(Tick, Pulse), StoreError> {
        let engine = self.engine;
        'backlog: loop {
            let backlog = engine.ledger.backlog();
            let mut marks = backlog.marks.chunks(RECORD_TAGS);
            let mut evictions = backlog.evictions.chunks(RECORD_TAGS);
            loop {
                let change = Change {
                    author: engine.node,
                    marks: marks.next().unwrap_or_default().to_vec(),
                    evictions: evictions.next().unwrap_or_default().to_vec(),
                };
                let (known, applied) = engine.ledger.place();
                let membership = (engine.settings.consistency == Consistency::Confirmed)
                    .then_some(Membership { applied, lease: engine.ledger.trust.heartbeat });
                let append = Append { change, known, membership };
                let sent = engine.clock.now();
                let pulse = engine.store.append(&append).await?;
                let alignment = Alignment { sent, received: engine.clock.now(), store: pulse.time };
                engine.counters.add(Count::InvalidationSent, append.change.len());

                let epoch_ended = engine.ledger.appended(&append.change, backlog.tick, &pulse, alignment);
                if epoch_ended && sent < self.last_mark + SPLIT_BRAIN {
                    // Other nodes may have filled the new epoch while this one wrote to the old.
                    self.last_mark = Moment::DISTANT_PAST;
                    engine.ledger.mark(&[Tag::ALL]);
                    continue 'backlog;
                }
                if !append.change.marks.is_empty() {
                    self.last_mark = sent;
                }
                if marks.len() + evictions.len() == 0 {
                    return Ok((backlog.tick, pulse));
                }
            }
        }
    }
}
