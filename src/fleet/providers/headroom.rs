//! Placement's capacity arithmetic.

use crate::model::Inventory;

/// What one inventory can still give.
///
/// Placement works capacity out twice. Its SQL, which picks providers for each request group, multiplies by the
/// ratio in single precision: 10 × 0.7 is 6.99999988. Its Python, which checks a whole candidate and later the claim,
/// multiplies by the ratio as the database prints it: 10 × 0.7 is 7. Either can be the smaller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headroom {
    /// The most that one allocation can take, all its request groups together. This is the limit for a claim.
    pub room: i64,
    /// The most that one group can ask for. Never more than `room`.
    pub largest: i64,
    min_unit: i64,
    step_size: i64,
}

impl Headroom {
    pub fn of(inventory: &Inventory) -> Self {
        Self::with_usage(inventory, inventory.used)
    }

    pub fn with_usage(inventory: &Inventory, used: i64) -> Self {
        let free = |capacity: i64| capacity.saturating_sub(used).max(0);
        let room = free(inventory.capacity()).min(inventory.max_unit).max(0);
        let largest = room.min(free(inventory.capacity_at(f64::from(inventory.allocation_ratio as f32))));
        Self { room, largest, min_unit: inventory.min_unit, step_size: inventory.step_size }
    }

    /// Whether one group may ask for this positive amount.
    pub fn gives(&self, amount: i64) -> bool {
        amount <= self.largest && self.is_in_units(amount)
    }

    /// Whether Placement accepts a claim for this amount.
    pub fn grants(&self, amount: i64) -> bool {
        (1..=self.room).contains(&amount) && self.is_in_units(amount)
    }

    pub fn is_in_units(&self, amount: i64) -> bool {
        amount >= self.min_unit && (self.step_size == 1 || amount.checked_rem(self.step_size) == Some(0))
    }

    /// Whether the minimum unit and the step size rule out no amount.
    pub(super) fn has_no_units(&self) -> bool {
        self.min_unit <= 1 && self.step_size == 1
    }
}
