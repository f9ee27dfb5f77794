//! A map that forgets its oldest keys.

use std::collections::{HashMap, VecDeque};

pub struct Recent<V> {
    values: HashMap<String, V>,
    order: VecDeque<String>,
    capacity: usize,
}

impl<V> Recent<V> {
    pub fn new(capacity: usize) -> Self {
        Self { values: HashMap::new(), order: VecDeque::new(), capacity }
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        self.values.get(key)
    }

    /// Returns the value that the key had before.
    pub fn insert(&mut self, key: String, value: V) -> Option<V> {
        let before = self.values.insert(key.clone(), value);
        if before.is_none() {
            self.order.push_back(key);
        }
        if self.order.len() > self.capacity
            && let Some(oldest) = self.order.pop_front()
        {
            self.values.remove(&oldest);
        }
        before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_keys_are_kept() {
        let mut recent = Recent::new(2);
        let repeats = ["a", "b", "a", "c", "b", "a"].map(|key| recent.insert(key.to_owned(), ()).is_some());
        assert_eq!(repeats, [false, false, true, false, true, false]);
        assert_eq!(recent.values.len(), 2);
    }
}
