//! Which rows of `migrations m` count, as conditions in SQL.

use std::sync::LazyLock;

/// The row has not ended. Nova leaves such rows behind when a service dies during a move, and never ends them.
pub const UNFINISHED: &str =
    "m.deleted = 0 AND m.status NOT IN ('confirmed', 'reverted', 'error', 'failed', 'completed', 'cancelled', 'done')";

/// The move is really happening: the row is its instance's newest, and the instance's own state bears it out.
///
/// An `accepted` row is left out, since its destination is only the host that the user named. The scheduler may not
/// have been asked yet, and once it has, the allocation shows where the instance is going.
pub static UNDER_WAY: LazyLock<String> = LazyLock::new(|| {
    let is_newest =
        "m.id = (SELECT MAX(l.id) FROM migrations l WHERE l.instance_uuid = m.instance_uuid AND l.deleted + 0 = 0)";
    // An evacuation clears the task before it sets the new host, and may stop the instance in between.
    let is_moving = "CASE m.migration_type \
        WHEN 'live-migration' THEN o.task_state = 'migrating' \
        WHEN 'evacuation' THEN o.task_state LIKE 'rebuild%' \
            OR COALESCE(m.updated_at, m.created_at) > UTC_TIMESTAMP() - INTERVAL 1 HOUR \
        ELSE o.task_state LIKE 'resize%' OR o.vm_state = 'resized' END";
    // Unlike a join, a subquery for one value cannot make the database start from all the instances.
    let instance = "instances o WHERE o.uuid = m.instance_uuid AND o.deleted + 0 = 0";
    format!("{UNFINISHED} AND m.status <> 'accepted' AND (SELECT {is_moving} FROM {instance}) AND {is_newest}")
});
