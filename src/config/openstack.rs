//! The options that say how to reach a cloud.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::keystoneauth;
use super::oslo::{Conf, ConfError, Name, Section};
use crate::model::Versions;
use crate::openstack::{Address, CloudOptions, DatabaseOptions, OLDEST_RELEASE};

/// What oslo.service makes of a periodic task's interval of zero.
const DEFAULT_PERIOD: u64 = 60;

pub fn read(conf: &Conf) -> Result<CloudOptions, ConfError> {
    let general = conf.section("DEFAULT");
    if general.string_or("servicegroup_driver", "db")? != "db" {
        let why = "only `db` is supported; set it on every Nova service, or keep Python nova-scheduler";
        return Err(general.invalid("servicegroup_driver", why));
    }
    let report_interval = general.integer_in("report_interval", 0..=u32::MAX, 10)?;
    let report_interval = u64::from(report_interval);
    let service_down_time = match u64::from(general.integer_in("service_down_time", 0..=u32::MAX, 60)?) {
        seconds if seconds <= report_interval => report_interval * 5 / 2,
        seconds => seconds,
    };
    let discovery = conf.section("scheduler").integer_or("discover_hosts_in_cells_interval", -1)?;
    let discovery = u64::try_from(discovery).ok().map(|seconds| if seconds == 0 { DEFAULT_PERIOD } else { seconds });
    let ours = conf.section("novasched");
    let release = ours.integer_in("nova_release", OLDEST_RELEASE..=Versions::NEWEST_RELEASE, 0)?;
    let ratio = |kind: &str| match general.float(&format!("{kind}_allocation_ratio"))? {
        Some(ratio) if ratio != 0.0 => Ok(Some(ratio)),
        _ => general.float(&format!("initial_{kind}_allocation_ratio")),
    };
    let placement = keystoneauth::read(conf, "placement", "placement")?;
    if placement.auth.is_none() {
        return Err(conf.section("placement").invalid("auth_type", "must be set, as nova-scheduler needs it too"));
    }
    let vouches = conf.section("service_user").boolean_or("send_service_user_token", false)?;
    let former_connection = Name::new("connection").formerly_in("DEFAULT", "sql_connection");
    Ok(CloudOptions {
        host: conf.host()?,
        report_interval: Duration::from_secs(report_interval),
        service_down_time: Duration::from_secs(service_down_time),
        discovery_interval: discovery
            .filter(|_| general.boolean("periodic_enable") != Ok(Some(false)))
            .map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into()))),
        release: Some(release).filter(|&release| release != 0),
        ratios: [ratio("cpu")?, ratio("ram")?, ratio("disk")?],
        api_database: nova_database(&conf.section("api_database"), "connection".into())?,
        main_database: nova_database(&conf.section("database"), former_connection)?,
        placement_database: database(&ours, "placement_database".into(), "".into(), 0)?,
        placement,
        neutron: keystoneauth::read(conf, "neutron", "network")?,
        service_user: vouches.then(|| keystoneauth::read(conf, "service_user", "identity")).transpose()?,
    })
}

fn nova_database(section: &Section<'_>, name: Name<'_>) -> Result<DatabaseOptions, ConfError> {
    let parameters = section.string_or("connection_parameters", "")?.into();
    let sync_wait = section.integer_in("mysql_wsrep_sync_wait", 0..=15, 0)?;
    database(section, name.clone(), parameters, sync_wait)?
        .ok_or_else(|| section.invalid(name, "must be set to the database's URL"))
}

fn database(
    section: &Section<'_>,
    name: Name<'_>,
    parameters: SecretString,
    wsrep_sync_wait: u32,
) -> Result<Option<DatabaseOptions>, ConfError> {
    let Some(url) = section.secret(name.clone())? else { return Ok(None) };
    let address =
        Address::parse(url.expose_secret(), parameters.expose_secret()).map_err(|why| section.invalid(name, why))?;
    Ok(Some(DatabaseOptions { url, parameters, address, wsrep_sync_wait }))
}
