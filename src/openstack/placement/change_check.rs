//! A cheap look at whether anything has been written through Placement's API.

use super::trees::PROVIDER_CHECKSUM;
use crate::openstack::database::{Database, DbError, Query};

/// When the consumers were last written, unless that was so lately that another write could get the same second.
/// NULL too where the server does not know, and on MySQL, which may answer from a cache that is a day old.
const SETTLED_WRITE: &str = "SELECT UNIX_TIMESTAMP(update_time) FROM information_schema.tables \
                             WHERE table_schema = DATABASE() AND table_name = 'consumers' \
                             AND update_time < NOW() - INTERVAL 5 SECOND AND VERSION() LIKE '%MariaDB%'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChangeCheck {
    providers: i64,
    /// Removing an allocation raises no provider's generation, but it removes the consumer.
    consumers: i64,
    consumers_written: Option<i64>,
}

impl ChangeCheck {
    /// Counting the consumers costs most, so the last count is kept while their table has not been written.
    pub async fn read(database: &Database, last: Option<Self>) -> Result<Self, DbError> {
        let text = format!("SELECT (SELECT SUM({PROVIDER_CHECKSUM}) FROM resource_providers p), ({SETTLED_WRITE})");
        let row = database.rows(Query::new(text, [])).await?.pop();
        let (providers, consumers_written) = row.map_or((0, None), |mut row| (row.sum(), row.int()));
        let consumers =
            match last.filter(|last| consumers_written.is_some() && last.consumers_written == consumers_written) {
                Some(last) => last.consumers,
                None => {
                    let count = database.rows(Query::new("SELECT COUNT(*) FROM consumers", [])).await?.pop();
                    count.map_or(0, |mut row| row.sum())
                }
            };
        Ok(Self { providers, consumers, consumers_written })
    }

    pub fn differs_from(self, other: Self) -> bool {
        (self.providers, self.consumers) != (other.providers, other.consumers)
    }
}
