//! Caches that stay bounded in size.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::model::Name;

const MOST_ENTRIES: usize = 20_000;

/// Remembers values for a while. When it is full, the older half goes.
pub struct TtlCache<K, V> {
    entries: Mutex<IndexMap<K, (Instant, V)>>,
    life: Duration,
}

impl<K: Hash + Eq, V: Clone> TtlCache<K, V> {
    pub fn new(life: Duration) -> Self {
        Self { entries: Mutex::default(), life }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.lock().get(key).filter(|(since, _)| since.elapsed() < self.life).map(|(_, value)| value.clone())
    }

    pub fn put(&self, key: K, value: V) {
        let mut entries = self.entries.lock();
        if entries.len() >= MOST_ENTRIES {
            entries.drain(..MOST_ENTRIES / 2);
        }
        entries.insert(key, (Instant::now(), value));
    }

    pub fn forget(&self, key: &K) {
        self.entries.lock().swap_remove(key);
    }

    pub fn take(&self, key: &K) -> Option<V> {
        self.entries.lock().swap_remove(key).filter(|(since, _)| since.elapsed() < self.life).map(|(_, value)| value)
    }

    pub fn sweep(&self) {
        self.entries.lock().retain(|_, (since, _)| since.elapsed() < self.life);
    }
}

/// One copy of each string that is in use.
#[derive(Default)]
pub struct Interner(Mutex<HashSet<Name>>);

impl Interner {
    pub fn get(&self, text: &str) -> Name {
        let mut names = self.0.lock();
        if let Some(name) = names.get(text) {
            return name.clone();
        }
        if names.len() == names.capacity() {
            names.retain(|name| Arc::strong_count(name) > 1);
            let room = names.len();
            names.reserve(room);
        }
        let name = Name::from(text);
        names.insert(name.clone());
        name
    }
}

/// One parsed copy of each text whose value is in use. The texts are large, so only a keyed hash of each is kept.
pub struct ParseCache<T> {
    values: Mutex<HashMap<u64, Weak<T>>>,
    hasher: RandomState,
}

impl<T> Default for ParseCache<T> {
    fn default() -> Self {
        Self { values: Mutex::default(), hasher: RandomState::new() }
    }
}

impl<T> ParseCache<T> {
    pub fn get<E>(&self, text: impl Hash, parse: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        let key = self.hasher.hash_one(text);
        if let Some(value) = self.values.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        let value = Arc::new(parse()?);
        let mut values = self.values.lock();
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            let room = values.len();
            values.reserve(room);
        }
        values.insert(key, Arc::downgrade(&value));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_is_shared_and_the_rest_is_let_go() {
        let (names, parsed, cache) = (Interner::default(), ParseCache::default(), TtlCache::new(Duration::MAX));
        let parse = |number: usize| parsed.get(number, || Ok::<_, ()>(number)).unwrap();
        let (name, value) = (names.get("kept"), parse(0));
        for number in 1..3 * MOST_ENTRIES {
            names.get(&number.to_string());
            parse(number);
            cache.put(number, ());
        }
        assert!(Arc::ptr_eq(&name, &names.get("kept")) && Arc::ptr_eq(&value, &parse(0)));
        assert!(names.0.lock().len() < 100 && parsed.values.lock().len() < 100);
        assert!(cache.entries.lock().len() <= MOST_ENTRIES);
        assert_eq!((cache.get(&1), cache.get(&(3 * MOST_ENTRIES - 1))), (None, Some(())));
    }
}
