//! The queue that needs no broker.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queue::{Deliveries, Delivery, Fate, Queue, Reply};
use crate::push::PushError;

const MAX_DEAD: usize = 1000;

pub(super) struct Local {
    capacity: usize,
    state: Mutex<State>,
    arrived: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Vec<u8>>,
    dead: VecDeque<Vec<u8>>,
    /// Jobs that are waiting, running or to be retried. So a retry always has room.
    unfinished: usize,
    delivered: u64,
}

/// A message that is out of the queue, and goes back when this is dropped.
struct Loan(Arc<Local>, Option<Vec<u8>>);

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(body) = self.1.take() {
            self.0.state.lock().waiting.push_back(body);
            self.0.arrived.notify_waiters();
        }
    }
}

impl Loan {
    fn settle(mut self, fate: Fate) {
        self.1 = None;
        let dead = match fate {
            Fate::Done => None,
            Fate::Dead(body) => Some(body),
            Fate::Retry(body, delay) => {
                self.1 = Some(body);
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    drop(self);
                });
                return;
            }
        };
        let mut state = self.0.state.lock();
        state.unfinished -= 1;
        state.dead.extend(dead);
        if state.dead.len() > MAX_DEAD {
            state.dead.pop_front();
        }
    }
}

impl Local {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), arrived: Notify::new() }
    }

    fn pop(self: &Arc<Self>) -> Option<Delivery> {
        let mut state = self.state.lock();
        let body = state.waiting.pop_front()?;
        state.delivered += 1;
        let loan = Loan(self.clone(), Some(body.clone()));
        let settle = move |fate| -> Reply<()> {
            loan.settle(fate);
            Box::pin(ready(Ok(())))
        };
        Some(Delivery { body, position: state.delivered, settle: Box::new(settle) })
    }

    async fn next(self: Arc<Self>) -> Result<Delivery, PushError> {
        loop {
            let arrived = self.arrived.notified();
            match self.pop() {
                Some(delivery) => return Ok(delivery),
                None => arrived.await,
            }
        }
    }
}

impl Queue for Local {
    fn push(self: Arc<Self>, body: Vec<u8>) -> Reply<()> {
        let mut state = self.state.lock();
        if state.unfinished >= self.capacity {
            return Box::pin(ready(Err(PushError::Full)));
        }
        state.unfinished += 1;
        state.waiting.push_back(body);
        self.arrived.notify_waiters();
        Box::pin(ready(Ok(())))
    }

    fn subscribe(self: Arc<Self>, _: u16) -> Reply<Deliveries> {
        Box::pin(ready(Ok(stream::repeat(self).then(Self::next).boxed())))
    }

    fn take_dead(self: Arc<Self>) -> Reply<Option<Vec<u8>>> {
        Box::pin(ready(Ok(self.state.lock().dead.pop_front())))
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let jobs = self.state.get_mut().unfinished;
        if jobs > 0 {
            tracing::warn!(jobs, "the in-process queue ends with jobs that have not run");
        }
    }
}
