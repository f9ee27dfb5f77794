//! Which rows of `migrations m` count, as the `FROM` and `WHERE` clauses of a select.
//!
//! Ended migrations stay in the table for as long as their instances live, and no index begins with the status. So
//! these selects never search the table by host. Writing `deleted + 0` keeps the database from the indexes that begin
//! with `deleted`, through which it would read every migration.

/// The row has not ended. An `accepted` row is left out, since its destination is only the host that the user named.
/// The scheduler may not have been asked yet, and once it has, the allocation shows where the instance is going.
const IN_PROGRESS: &str = "m.deleted + 0 = 0 AND m.status NOT IN \
    ('accepted', 'confirmed', 'reverted', 'error', 'failed', 'completed', 'cancelled', 'done')";
/// An index on `instances o` finds these.
const HAS_A_MOVES_TASK: &str =
    "(o.task_state = 'migrating' OR o.task_state LIKE 'resize%' OR o.task_state LIKE 'rebuild%')";

/// The moves that have a task running. An instance that only awaits a resize's confirmation is on its new host already.
pub fn with_a_task() -> String {
    under_way(HAS_A_MOVES_TASK)
}

/// Two selects that together give the moves under way of the instances in a list.
pub fn of_instances() -> [String; 2] {
    // An evacuation clears the task before it sets the new host, and may stop the instance in between.
    let ending_evacuations = format!(
        "migrations m WHERE m.instance_uuid IN (?) AND m.updated_at > UTC_TIMESTAMP() - INTERVAL 1 HOUR \
         AND m.migration_type = 'evacuation' AND {IN_PROGRESS} AND m.id = {}",
        newest_of("m.instance_uuid")
    );
    [under_way(&format!("o.uuid IN (?) AND ({HAS_A_MOVES_TASK} OR o.vm_state = 'resized')")), ending_evacuations]
}

/// Nova leaves a row in progress for ever when a service dies during a move. So a row counts only if it is its
/// instance's newest, and the instance's own state bears it out.
fn under_way(instances: &str) -> String {
    format!(
        "instances o STRAIGHT_JOIN migrations m ON m.id = {} \
         WHERE {instances} AND o.deleted + 0 = 0 AND {IN_PROGRESS} AND CASE m.migration_type \
         WHEN 'live-migration' THEN o.task_state = 'migrating' \
         WHEN 'evacuation' THEN o.task_state LIKE 'rebuild%' \
         ELSE o.task_state LIKE 'resize%' OR o.vm_state = 'resized' END",
        newest_of("o.uuid")
    )
}

fn newest_of(instance: &str) -> String {
    format!("(SELECT MAX(l.id) FROM migrations l WHERE l.instance_uuid = {instance})")
}
