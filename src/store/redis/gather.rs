//! Makes one command of calls that start together. A command costs fred and Redis several times
//! what one more key does.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::store::StoreError;

/// `None` once it has been sent.
type Batch<T, R> = Mutex<Option<Vec<(T, oneshot::Sender<Result<R, StoreError>>)>>>;

pub(super) struct Gather<T, R> {
    /// Its first caller owns it, so it goes when that caller does.
    open: Mutex<Weak<Batch<T, R>>>,
    most: usize,
}

impl<T, R> Gather<T, R> {
    pub(super) fn new(most: usize) -> Self {
        Self { open: Mutex::default(), most }
    }

    /// Adds `item` to a batch, which its first caller sends once the other ready tasks have run.
    /// `None` if that caller is dropped, before or after sending.
    pub(super) async fn join<F>(&self, item: T, send: impl FnOnce(Vec<T>) -> F) -> Option<Result<R, StoreError>>
    where
        F: Future<Output = Result<Vec<R>, StoreError>>,
    {
        let (sender, reply) = oneshot::channel();
        if let Some(batch) = self.add(item, sender) {
            tokio::task::yield_now().await;
            let (items, senders): (Vec<_>, Vec<_>) = batch.lock().take()?.into_iter().unzip();
            match Box::pin(send(items)).await {
                Ok(replies) => senders.into_iter().zip(replies).for_each(|(to, reply)| _ = to.send(Ok(reply))),
                Err(error) => senders.into_iter().for_each(|to| _ = to.send(Err(error.clone()))),
            }
        }
        reply.await.ok()
    }

    /// Returns the batch if it is a new one.
    fn add(&self, item: T, sender: oneshot::Sender<Result<R, StoreError>>) -> Option<Arc<Batch<T, R>>> {
        let mut open = self.open.lock();
        if let Some(batch) = open.upgrade()
            && let Some(waiting) = batch.lock().as_mut().filter(|waiting| waiting.len() < self.most)
        {
            waiting.push((item, sender));
            return None;
        }
        let batch = Arc::new(Mutex::new(Some(vec![(item, sender)])));
        *open = Arc::downgrade(&batch);
        Some(batch)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn batches_are_bounded_and_a_dropped_sender_strands_nobody() {
        let gather = Gather::new(3);
        let send = async |items: Vec<usize>| Ok(items.iter().map(|item| (*item, items.len())).collect());
        let replies = join_all((0..5).map(|item| gather.join(item, send))).await;
        let replies: Vec<_> = replies.into_iter().map(|reply| reply.unwrap().unwrap()).collect();
        assert_eq!(replies, [(0, 3), (1, 3), (2, 3), (3, 2), (4, 2)]);

        let [mut first, mut second] = [0, 1].map(|item| Box::pin(gather.join(item, send)));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.await.is_none());
    }
}
