//! What has become of an instance since Nova stored its request.

use uuid::Uuid;

use crate::database::{CHUNK, List, Query, Row, seconds};
use crate::model::{Fault, Timestamp};
use crate::openstack::Cloud;
use crate::scheduler::Fate;

pub enum History {
    /// It is in no cell yet, deleted, or in cell0, where the conductor puts a build that got no host.
    Unplaced {
        is_buried: bool,
    },
    Placed {
        cell: Uuid,
        host: Option<String>,
        boots_from_volume: bool,
        failed_move: Option<FailedMove>,
    },
}

/// An instance's latest migration, if that failed and the instance has been neither offloaded nor launched since. Nova
/// stores a new flavor in the request only once a resize has found a host, so only this row tells of a refused one.
pub struct FailedMove {
    /// `resize`, `migration`, `live-migration` or `evacuation`.
    pub kind: String,
    pub began: Option<Timestamp>,
    /// The name of a resize's new flavor, unless that has been deleted.
    pub flavor: Option<String>,
    pub destination: Option<String>,
    /// Whether the move got as far as a node. If not, `destination` is the host that was asked for.
    pub was_scheduled: bool,
}

impl Cloud {
    pub(in crate::openstack) async fn fate_of(&self, instances: &[Uuid]) -> Result<Fate, Fault> {
        let from = "instance_mappings m LEFT JOIN cell_mappings c ON c.id = m.cell_id WHERE m.instance_uuid IN (?)";
        let parse = |row: &Row| {
            Ok(match (row.uuid("uuid")?, row.flag("queued_for_delete")?) {
                (Some(cell), _) if cell.is_nil() => Fate::Buried,
                (_, true) => Fate::Ended,
                (Some(_), false) => Fate::Mapped,
                (None, false) => Fate::Open,
            })
        };
        let mut fates = Vec::new();
        for chunk in instances.chunks(CHUNK) {
            let query = Query::select_in(&["c.uuid", "m.queued_for_delete"], from, &List::of(chunk));
            fates.extend(self.api.read(query, parse).await?);
        }
        if let ([Fate::Mapped], &[instance]) = (&fates[..], instances)
            && let History::Placed { failed_move: Some(_), .. } = self.history_of(instance).await?
        {
            return Ok(Fate::Ended);
        }
        fates.resize(instances.len().max(fates.len()), Fate::Open);
        // The most alive of them speaks for all.
        Ok([Fate::Mapped, Fate::Open, Fate::Ended].into_iter().find(|it| fates.contains(it)).unwrap_or(Fate::Buried))
    }

    pub async fn history_of(&self, instance: Uuid) -> Result<History, Fault> {
        let key = || [instance.to_string().into()];
        let text = "SELECT c.uuid FROM instance_mappings m JOIN cell_mappings c ON c.id = m.cell_id \
                    WHERE m.instance_uuid = ?";
        let mapped = self.api.read(Query::new(text, key()), |row| row.uuid("uuid")).await?.pop().flatten();
        let cells = self.cells();
        let Some(cell) = cells.iter().find(|cell| Some(cell.uuid) == mapped) else {
            return Ok(History::Unplaced { is_buried: mapped.is_some_and(|cell| cell.is_nil()) });
        };
        let text = format!(
            "SELECT i.host, i.image_ref = '' AS boots_from_volume, i.launched_at > m.created_at AS is_past, \
             m.status, m.migration_type, m.new_instance_type_id, m.dest_compute, m.dest_node, {} \
             FROM instances i LEFT JOIN migrations m \
             ON m.id = (SELECT MAX(l.id) FROM migrations l WHERE l.instance_uuid = i.uuid AND l.deleted + 0 = 0) \
             WHERE i.uuid = ? AND i.deleted = 0",
            seconds("m.created_at", "began")
        );
        let parse = |row: &Row| {
            let owned = |column| row.nullable_text(column).map(|text| text.map(String::from));
            let (kind, destination) = (owned("migration_type")?.unwrap_or("migration".into()), owned("dest_compute")?);
            let was_scheduled = owned("dest_node")?.is_some();
            let latest = FailedMove { kind, began: row.time("began")?, flavor: None, destination, was_scheduled };
            let host = owned("host")?;
            let has_failed = matches!(&*row.text_or_empty("status")?, "error" | "failed");
            let failed_move = (has_failed && host.is_some() && !row.flag("is_past")?).then_some(latest);
            Ok((host, row.flag("boots_from_volume")?, failed_move, row.nullable_int("new_instance_type_id")?))
        };
        let Some((host, boots_from_volume, mut failed_move, flavor)) =
            cell.link.database.read(Query::new(text, key()), parse).await?.pop()
        else {
            return Ok(History::Unplaced { is_buried: false });
        };
        if let Some((resize, flavor)) = failed_move.as_mut().filter(|it| it.kind == "resize").zip(flavor) {
            let query = Query::new("SELECT name FROM flavors WHERE id = ?", [flavor.into()]);
            resize.flavor = self.api.read(query, |row| Ok(row.text_or_empty("name")?.into())).await?.pop();
        }
        Ok(History::Placed { cell: cell.uuid, host, boots_from_volume, failed_move })
    }
}
