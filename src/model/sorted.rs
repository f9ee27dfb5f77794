//! Sets of UUIDs that are kept as sorted lists.

use uuid::Uuid;

/// A host seldom stays below this many instances, and each worker would pay for every step by which its lists grow.
const FIRST_ROOM: usize = 16;

/// Puts a UUID into a list, or with a `sign` of -1 takes it out. Doing either twice changes nothing more.
pub fn count(list: &mut Vec<Uuid>, uuid: Uuid, sign: i64) {
    // Most of those that are made up begin with the time, and so belong at the end.
    let found = if list.last() < Some(&uuid) { Err(list.len()) } else { list.binary_search(&uuid) };
    match found {
        Err(position) if sign > 0 => {
            list.reserve(FIRST_ROOM.saturating_sub(list.len()));
            list.insert(position, uuid);
        }
        Ok(position) if sign < 0 => _ = list.remove(position),
        _ => {}
    }
}
