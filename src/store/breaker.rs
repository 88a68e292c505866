//! Keeps requests away from a store that is not answering.
//!
//! One failed call opens the breaker. Only the background heartbeat closes it, so no request is
//! ever spent as a probe, and a false alarm lasts about two round trips.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

use super::StoreError;
use crate::clock::{Clock, Moment};
use crate::counters::{Count, Counters};
use crate::stats::L2State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Connecting,
    Up,
    DownSince(Moment),
}

pub(crate) struct Breaker {
    state: watch::Sender<State>,
    /// Wakes the heartbeat.
    pub(crate) wake: Notify,
    clock: Clock,
    counters: Arc<Counters>,
}

impl Breaker {
    pub(crate) fn new(clock: Clock, counters: Arc<Counters>) -> Self {
        Self { state: watch::Sender::new(State::Connecting), wake: Notify::new(), clock, counters }
    }

    pub(crate) fn state(&self) -> State {
        *self.state.borrow()
    }

    pub(crate) fn is_down(&self) -> bool {
        matches!(self.state(), State::DownSince(_))
    }

    pub(crate) fn public_state(&self) -> L2State {
        match self.state() {
            State::Connecting => L2State::Connecting,
            State::Up => L2State::Up,
            State::DownSince(_) => L2State::Down,
        }
    }

    /// Resolves when the breaker is open.
    pub(crate) async fn opened(&self) {
        let _ = self.state.subscribe().wait_for(|state| matches!(state, State::DownSince(_))).await;
    }

    /// Takes note of how a call ended.
    pub(crate) fn observe<T>(&self, result: Result<T, StoreError>) -> Result<T, StoreError> {
        result.inspect_err(|error| {
            self.counters.count(Count::L2Error);
            match error {
                StoreError::Unreachable(cause) => self.open(cause),
                StoreError::Refused(cause) => tracing::debug!(%cause, "L2 refused a call"),
            }
        })
    }

    pub(crate) fn open(&self, cause: &str) {
        if self.open_quietly() {
            tracing::warn!(%cause, "L2 is down; serving without it");
            self.wake.notify_one();
        }
    }

    /// Whether this changed the state.
    pub(crate) fn open_quietly(&self) -> bool {
        self.state.send_if_modified(|state| {
            let was_closed = !matches!(state, State::DownSince(_));
            if was_closed {
                *state = State::DownSince(self.clock.now());
            }
            was_closed
        })
    }

    pub(crate) fn close(&self) {
        if self.state.send_replace(State::Up) != State::Up {
            tracing::info!("L2 is up");
        }
    }
}
