//! Keeps track of a cell's services.
//!
//! Heartbeats change every row every few seconds, but seldom matter. So an incremental refresh takes one checksum of
//! the other columns and of which services are up. The rows are listed only if that changes, or if the heartbeats that
//! we know are getting old.

use std::sync::LazyLock;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use foldhash::HashMap;
use mysql_common::Value;

use super::hosts::{HostReader, service_columns};
use super::versions::ServiceVersions;
use crate::database::{DbError, Union, checksum_of, datetime, row_checksum, summed_checksum};
use crate::model::{Name, Service, Timestamp};

const ROWS: &str = "services WHERE deleted = 0 AND `binary` IN ('nova-compute', 'nova-conductor')";
/// Its `?` is the oldest heartbeat that counts as up.
static CHECKSUM: LazyLock<String> = LazyLock::new(|| {
    checksum_of(&["host", "disabled", "disabled_reason", "forced_down", "version", "last_seen_up >= ?"])
});

const LIST_LIFE: TimeDelta = TimeDelta::seconds(20);
/// The rows are listed again if a heartbeat that we know would expire within this time.
const LOOK_AHEAD: TimeDelta = TimeDelta::seconds(20);

#[derive(Clone, Default)]
pub struct ServiceList {
    pub computes: HashMap<Name, Service>,
    pub versions: ServiceVersions,
    checksum: i64,
    listed: Timestamp,
}

/// Adds a select of the checksum that [`ServiceList::is_current`] takes.
pub fn select_checksum<K>(union: &mut Union<K>, kind: K, down_time: Duration) {
    union.bind(oldest_heartbeat(Utc::now(), down_time)).select(kind, &[&summed_checksum(&CHECKSUM)], ROWS, &[]);
}

fn oldest_heartbeat(now: Timestamp, down_time: Duration) -> Value {
    datetime(before(now, down_time))
}

fn before(time: Timestamp, span: Duration) -> Timestamp {
    let earlier = TimeDelta::from_std(span).ok().and_then(|span| time.checked_sub_signed(span));
    earlier.unwrap_or_default().max(Timestamp::default())
}

impl ServiceList {
    pub async fn list(reader: &HostReader<'_>, down_time: Duration) -> Result<Self, DbError> {
        let mut list = Self { listed: Utc::now(), ..Self::default() };
        let checksum = row_checksum(&CHECKSUM);
        let columns =
            [&service_columns()[..], &["version", "(`binary` = 'nova-compute') AS is_compute", &checksum]].concat();
        let query =
            Union::default().bind(oldest_heartbeat(list.listed, down_time)).select((), &columns, ROWS, &[]).finish();
        let database = &reader.cell.link.database;
        database
            .each(query, |(), row| {
                let (service, version) = (reader.service(row)?, row.int_or_zero("version")?.try_into().unwrap_or(0));
                list.checksum += row.int("checksum")?;
                if !row.flag("is_compute")? {
                    list.versions.count_conductor(version, service.is_up(list.listed, down_time));
                    return Ok(());
                }
                if !service.forced_down {
                    list.versions.count_compute(version);
                }
                list.computes.insert(reader.parser.names.get(&row.text_or_empty("host")?), service);
                Ok(())
            })
            .await?;
        Ok(list)
    }

    /// Whether listing the rows again would change no decision before the next refresh.
    pub fn is_current(&self, checksum: i64, now: Timestamp, down_time: Duration) -> bool {
        let expiring = before(self.listed, down_time)..=before(now + LOOK_AHEAD, down_time);
        checksum == self.checksum
            && (self.listed..self.listed + LIST_LIFE).contains(&now)
            && !self.computes.values().filter_map(|service| service.last_seen).any(|seen| expiring.contains(&seen))
    }

    /// Has the next refresh report this host again.
    pub fn forget(&mut self, host: &str) {
        self.computes.remove(host);
        self.listed = Timestamp::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_are_listed_on_a_change_and_before_a_live_host_could_seem_down() {
        let listed = Timestamp::from_timestamp(1_000_000, 0).unwrap();
        let is_current = |heartbeat_age, checksum, seconds_later| {
            let service = Service { last_seen: Some(listed - TimeDelta::seconds(heartbeat_age)), ..Service::default() };
            let computes = [("host".into(), service)].into_iter().collect();
            let services = ServiceList { computes, checksum: 7, listed, ..ServiceList::default() };
            services.is_current(checksum, listed + TimeDelta::seconds(seconds_later), Duration::from_secs(60))
        };
        assert!(is_current(10, 7, 19), "ordinary heartbeats");
        assert!(is_current(61, 7, 3), "a host that was down already");
        assert!(!is_current(10, 8, 3), "a change");
        assert!(!is_current(10, 7, 20), "an old list");
        assert!(!is_current(10, 7, -1), "a clock that was set back");
        assert!(!is_current(38, 7, 3), "a host that reports seldom, or has just died");
    }
}
