//! Lets tasks that are ready at the same time send together. None waits for a task that is not ready.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

type Open<K, T, R> = HashMap<K, Vec<(T, oneshot::Sender<R>)>>;

/// By key, the items that are yet to be sent.
pub(super) struct Bundles<K, T, R>(Arc<Mutex<Open<K, T, R>>>);

impl<K, T, R> Default for Bundles<K, T, R> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, T: Send + 'static, R: Send + 'static> Bundles<K, T, R> {
    /// The `send` of a bundle's first item gets all of them, and returns a result for each. The item is sent even if
    /// the future is dropped. `None` if `send` panicked.
    pub fn join<F>(
        &self,
        key: K,
        item: T,
        send: impl FnOnce(Vec<T>) -> F + Send + 'static,
    ) -> impl Future<Output = Option<R>>
    where
        F: Future<Output = Vec<R>> + Send,
    {
        let ((reply, result), mut open) = (oneshot::channel(), self.0.lock());
        let bundle = open.entry(key.clone()).or_default();
        bundle.push((item, reply));
        if bundle.len() == 1 {
            let open = self.0.clone();
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                let (items, replies): (_, Vec<_>) = open.lock().remove(&key).into_iter().flatten().unzip();
                for (reply, result) in replies.into_iter().zip(send(items).await) {
                    let _ = reply.send(result);
                }
            });
        }
        async { result.await.ok() }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn items_with_one_key_go_together_and_each_gets_its_own_result() {
        let bundles = Bundles::default();
        let with_sum = |items: Vec<u32>| async move { items.iter().map(|it| (*it, items.iter().sum())).collect() };
        let join = |item| bundles.join(item % 2, item, with_sum);
        drop(join(7));
        assert_eq!(join_all([1, 2, 3].map(join)).await, [(1, 11), (2, 2), (3, 11)].map(Some));
        assert_eq!(join(5).await, Some((5, 5u32)));
    }
}
