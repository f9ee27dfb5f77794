//! Remembers a verdict for all nodes that share a [`Platform`].

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Fault, Platform};

/// Keyed by address, so it must not outlive the borrow of the fleet.
#[derive(Default)]
pub struct ByPlatform {
    /// Consecutive nodes usually share a platform, so this saves most look-ups.
    last: Cell<Option<(*const Platform, bool)>>,
    seen: RefCell<HashMap<*const Platform, bool>>,
}

impl ByPlatform {
    #[inline]
    pub fn verdict(
        &self,
        platform: &Arc<Platform>,
        judge: impl FnOnce() -> Result<bool, Fault>,
    ) -> Result<bool, Fault> {
        let key = Arc::as_ptr(platform);
        if let Some((last, verdict)) = self.last.get()
            && last == key
        {
            return Ok(verdict);
        }
        let known = self.seen.borrow().get(&key).copied();
        let verdict = match known {
            Some(verdict) => verdict,
            None => {
                let verdict = judge()?;
                self.seen.borrow_mut().insert(key, verdict);
                verdict
            }
        };
        self.last.set(Some((key, verdict)));
        Ok(verdict)
    }
}
