//! The mix of flavors, for the packing strategy.

use std::sync::Arc;

use super::Fleet;
use crate::model::{FlavorUse, Request};

impl Fleet {
    /// In order of key.
    pub fn flavors(&self) -> &[FlavorUse] {
        &self.flavors
    }

    /// Counts a flavor's instances up or down. With 0 it only notes that the flavor is asked for.
    pub fn count_flavor(&mut self, request: &Request, change: i32) {
        let key = request.flavor_key();
        match self.flavors.binary_search_by_key(&key, |known| known.key) {
            Ok(_) if change == 0 => {}
            Ok(position) => {
                let known = &mut Arc::make_mut(&mut self.flavors)[position];
                known.instances = known.instances.saturating_add_signed(change);
            }
            Err(position) if self.flavors.len() < FlavorUse::MOST => {
                Arc::make_mut(&mut self.flavors).insert(position, FlavorUse::of(request, change.max(0).unsigned_abs()));
            }
            Err(_) => {}
        }
    }

    /// A flavor whose last instance has gone is kept, since it may well be asked for again.
    pub(super) fn put_flavors(&mut self, mut flavors: Vec<FlavorUse>) {
        flavors.extend(self.flavors.iter().map(|known| FlavorUse { instances: 0, ..known.clone() }));
        flavors.sort_by_key(|it| it.key);
        flavors.dedup_by_key(|it| it.key);
        FlavorUse::keep_commonest(&mut flavors);
        flavors.sort_by_key(|it| it.key);
        self.flavors = Arc::new(flavors);
    }
}
