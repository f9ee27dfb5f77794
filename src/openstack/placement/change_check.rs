//! A cheap look at whether anything has been written through Placement's API.

use super::trees::PROVIDER_CHECKSUM;
use crate::database::{Database, DbError, Query, Row, summed_checksum};

/// When the `consumers` table was last written. NULL if that was so recent that another write could get the same
/// timestamp, if the server does not know, or on MySQL, which may answer from a cache that is a day old.
const SETTLED_WRITE: &str = "SELECT CAST(UNIX_TIMESTAMP(update_time) AS SIGNED) FROM information_schema.tables \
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
        let providers = format!("SELECT {} FROM resource_providers p", summed_checksum(PROVIDER_CHECKSUM));
        let query =
            Query::new(format!("SELECT ({providers}) AS providers, ({SETTLED_WRITE}) AS consumers_written"), []);
        let read = |row: &Row| Ok((row.int_or_zero("providers")?, row.nullable_int("consumers_written")?));
        let (providers, consumers_written) = database.read(query, read).await?.pop().unwrap_or_default();
        let consumers =
            match last.filter(|last| consumers_written.is_some() && last.consumers_written == consumers_written) {
                Some(last) => last.consumers,
                None => {
                    let count = Query::new("SELECT COUNT(*) AS consumers FROM consumers", []);
                    database.read(count, |row| row.int("consumers")).await?.pop().unwrap_or_default()
                }
            };
        Ok(Self { providers, consumers, consumers_written })
    }

    pub fn differs_from(self, other: Self) -> bool {
        (self.providers, self.consumers) != (other.providers, other.consumers)
    }
}
