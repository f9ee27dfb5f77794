//! Facts that no decision needs, but that show why one goes wrong. Only the operator's commands read them.

use foldhash::HashMap;
use uuid::Uuid;

use crate::database::{Query, Row, RowError};
use crate::model::Fault;
use crate::model::pci::PciPool;
use crate::openstack::Cloud;

impl Cloud {
    /// By host in lower case, the cell that it is mapped to.
    pub async fn host_mappings(&self) -> Result<HashMap<String, Option<Uuid>>, Fault> {
        let text = "SELECT h.host, c.uuid FROM host_mappings h LEFT JOIN cell_mappings c ON c.id = h.cell_id";
        let mapping = |row: &Row| Ok((row.text_or_empty("host")?.to_lowercase(), row.uuid("uuid")?));
        Ok(self.api.read(Query::new(text, []), mapping).await?.into_iter().collect())
    }

    /// By node, the PCI devices that its pools leave out: those of instances, and their parents and children. The table
    /// has a device's vendor, product and type, but not the tags of `[pci] device_spec`.
    pub async fn taken_devices(&self, cell: Uuid) -> Result<HashMap<Uuid, Vec<PciPool>>, Fault> {
        let text = "SELECT n.uuid, d.vendor_id, d.product_id, d.dev_type, d.numa_node, COUNT(*) AS devices \
                    FROM compute_nodes n JOIN pci_devices d ON d.compute_node_id = n.id AND d.deleted = 0 \
                    WHERE n.deleted = 0 AND d.status IN ('claimed', 'allocated', 'unclaimable', 'unavailable') \
                    GROUP BY n.uuid, d.vendor_id, d.product_id, d.dev_type, d.numa_node";
        let mut taken = HashMap::<Uuid, Vec<PciPool>>::default();
        let mut add = |(), row: &Row| {
            let tag = |name: &'static str| Ok((name.to_owned(), row.text_or_empty(name)?.into()));
            let pool = PciPool {
                count: row.int("devices")?.try_into().unwrap_or(u32::MAX),
                numa_node: row.nullable_int("numa_node")?.and_then(|id| id.try_into().ok()),
                tags: ["vendor_id", "product_id", "dev_type"].into_iter().map(tag).collect::<Result<_, RowError>>()?,
            };
            taken.entry(row.uuid("uuid")?.unwrap_or_default()).or_default().push(pool);
            Ok(())
        };
        for cell in self.cells().iter().filter(|it| it.uuid == cell) {
            cell.link.database.each(Query::new(text, []), &mut add).await?;
        }
        Ok(taken)
    }
}
