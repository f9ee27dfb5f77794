//! The options that say how to reach a cloud.

use std::fs::File;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::oslo::{Conf, ConfError, Name, Section};
use super::worker::heartbeats;
use super::{Reader, keystoneauth};
use crate::database::url::Address;
use crate::model::Versions;
use crate::openstack::{Auth, CloudOptions, DatabaseOptions, OLDEST_RELEASE, ServiceOptions};

/// What oslo.service makes of a periodic task's interval of zero.
const DEFAULT_PERIOD: u64 = 60;

pub(super) fn read_with(reader: &mut Reader<'_>) -> Option<CloudOptions> {
    let options = reader.part(read);
    if options.is_none() {
        // These have no defaults to go on with, so a mistake in one hides those in the others.
        reader.part(placement);
        reader.part(api_database);
        reader.part(main_database);
    }
    options
}

pub fn read(conf: &Conf) -> Result<CloudOptions, ConfError> {
    let general = conf.section("DEFAULT");
    let (report_interval, service_down_time) = heartbeats(conf)?;
    let discovery = conf.section("scheduler").integer_near("discover_hosts_in_cells_interval", -1..=i64::MAX, -1)?;
    let discovery = u64::try_from(discovery).ok().map(|seconds| if seconds == 0 { DEFAULT_PERIOD } else { seconds });
    let ours = conf.section("novasched");
    let release = ours.integer_in("nova_release", OLDEST_RELEASE..=Versions::NEWEST_RELEASE, 0)?;
    let ratio = |kind: &str| {
        let [set, initial] = ["", "initial_"].map(|prefix| ratio(conf, &format!("{prefix}{kind}_allocation_ratio")));
        set.filter(|&ratio| ratio != 0.0).or(initial)
    };
    let is_periodic = general.boolean_or("periodic_enable", true)?;
    let vouches = conf.section("service_user").boolean_or("send_service_user_token", false)?;
    Ok(CloudOptions {
        host: conf.host()?,
        report_interval,
        service_down_time,
        discovery_interval: discovery
            .filter(|_| is_periodic)
            .map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into()))),
        release: Some(release).filter(|&release| release != 0),
        ratios: ["cpu", "ram", "disk"].map(ratio),
        placement_database: database(&ours, "placement_database".into(), "".into(), 0)?,
        placement: placement(conf)?,
        api_database: api_database(conf)?,
        main_database: main_database(conf)?,
        neutron: neutron(conf)?,
        service_user: vouches.then(|| optional_service(conf, "service_user", "identity")).transpose()?,
        pci_aliases: conf
            .section("pci")
            .multi(Name::new("alias").formerly_in("DEFAULT", "pci_alias"))?
            .unwrap_or_default(),
    })
}

/// How `plan --apply` reaches Nova's API. Without credentials of its own, it has Placement's.
pub fn compute(conf: &Conf) -> Result<ServiceOptions, ConfError> {
    let own = keystoneauth::read(conf, "novasched_compute", "compute")?;
    if own.auth.is_some() {
        return Ok(own);
    }
    let ServiceOptions { auth, region, interfaces, tls, .. } = placement(conf)?;
    Ok(ServiceOptions { auth, region: own.region.clone().or(region), interfaces, tls, ..own })
}

/// How often computes list their instances for Python's scheduler. Zero if they do not.
pub fn instance_sync_interval(conf: &Conf) -> Result<Duration, ConfError> {
    let is_tracked = conf.section("filter_scheduler").boolean_or("track_instance_changes", true)?;
    let seconds = match conf.section("DEFAULT").integer_or("scheduler_instance_sync_interval", 120)? {
        // In oslo.service zero stands for a minute.
        0 => 60,
        seconds => seconds.clamp(0, 86_400).unsigned_abs(),
    };
    Ok(Duration::from_secs(if is_tracked { seconds } else { 0 }))
}

/// Only a node that reports no ratio needs this one, so no value of it stops a worker.
fn ratio(conf: &Conf, key: &str) -> Option<f64> {
    let general = conf.section("DEFAULT");
    let ratio = general.float(key).and_then(|ratio| match ratio {
        Some(..0.0) => Err(general.invalid(key, "must not be negative")),
        ratio => Ok(ratio),
    });
    conf.tolerate(ratio).flatten()
}

fn neutron(conf: &Conf) -> Result<ServiceOptions, ConfError> {
    const ROUTED: &str = "query_placement_for_routed_network_aggregates";
    let mut neutron = optional_service(conf, "neutron", "network")?;
    if neutron.auth.is_none() && conf.section("scheduler").boolean_or(ROUTED, false)? {
        neutron.auth = Some(unusable(format!("[neutron] auth_type must be set for [scheduler] {ROUTED}")));
    }
    Ok(neutron)
}

/// Nova looks at such a section only when a request needs it, so a mistake there fails those requests alone.
fn optional_service(conf: &Conf, name: &'static str, service_type: &str) -> Result<ServiceOptions, ConfError> {
    let options = keystoneauth::read_optional(conf, name, service_type).or_else(|error| {
        let blank = keystoneauth::read(&Conf::default(), name, service_type);
        blank.map(|blank| ServiceOptions { auth: Some(unusable(error.to_string())), ..blank })
    })?;
    for path in [&options.tls.ca_file, &options.tls.cert_file, &options.tls.key_file].into_iter().flatten() {
        if let Err(error) = File::open(path) {
            conf.warn(ConfError::new(format!(
                "[{name}] cannot read {}: {error}; its requests over https will fail",
                path.display()
            )));
        }
    }
    Ok(options)
}

fn unusable(why: String) -> Auth {
    tracing::warn!("{why}; requests that need Neutron will fail");
    Auth::Unusable { why }
}

fn placement(conf: &Conf) -> Result<ServiceOptions, ConfError> {
    let placement = keystoneauth::read(conf, "placement", "placement")?;
    let why = "must be set, as nova-scheduler needs it too; without OpenStack, give --cloud or --ledger";
    let missing = || conf.section("placement").invalid("auth_type", why);
    Some(placement).filter(|placement| placement.auth.is_some()).ok_or_else(missing)
}

fn api_database(conf: &Conf) -> Result<DatabaseOptions, ConfError> {
    nova_database(&conf.section("api_database"), "connection".into())
}

fn main_database(conf: &Conf) -> Result<DatabaseOptions, ConfError> {
    nova_database(&conf.section("database"), Name::new("connection").retired_in("DEFAULT", "sql_connection"))
}

fn nova_database(section: &Section<'_>, name: Name<'_>) -> Result<DatabaseOptions, ConfError> {
    let parameters = section.string_or("connection_parameters", "")?.into();
    let sync_wait = section.integer_near("mysql_wsrep_sync_wait", 0..=15, 0)?;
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const BASE: &str = "[api_database]\nconnection=mysql://db/api\n[database]\nconnection=mysql://db/cell0\n\
                        [placement]\nauth_type=password\nauth_url=http://keystone\nusername=nova\npassword=hush\n\
                        user_domain_name=Default\n";

    fn options(more: &str) -> Result<CloudOptions, ConfError> {
        read(&Conf::parse(&format!("{BASE}{more}")).unwrap())
    }

    fn login(more: &str) -> Value {
        let Some(Auth::Keystone { login, .. }) = options(more).unwrap().placement.auth else { panic!("{more}") };
        serde_json::from_str::<Value>(login.expose_secret()).unwrap()["auth"].take()
    }

    #[test]
    fn what_is_not_supported_is_refused_by_its_options_name() {
        for (more, named) in [
            ("[database]\nconnection=postgresql://nova:hush@db/nova", "[database] connection: PostgreSQL"),
            ("[api_database]\nconnection=", "[api_database] connection"),
            ("[novasched]\nnova_release=25", "nova_release"),
            ("auth_type=v3oidcpassword", "[placement] auth_type"),
            ("auth_type=", "[placement] auth_type"),
            ("auth_type=admin_token\ntoken=hush", "[placement] endpoint"),
            ("project_name=service", "project_domain_name"),
            ("timeout=-1", "timeout"),
        ] {
            let error = options(more).unwrap_err().to_string();
            assert!(error.contains(named) && !error.contains("hush"), "{error}");
        }
        assert!(!format!("{:?}", options("").unwrap()).contains("hush"));
    }

    #[test]
    fn credentials_become_keystones_login() {
        let scope = login("tenant_name=service\ndefault_domain_id=default")["scope"].take();
        assert_eq!(scope, json!({"project": {"name": "service", "domain": {"id": "default"}}}));
        assert_eq!(login("system_scope=all")["scope"], json!({"system": {"all": true}}));
        let elsewhere = "auth_section=other\n[other]\nauth_plugin=v3applicationcredential\nauth_url=http://k\n\
                         application_credential_id=a\napplication_credential_secret=b\nproject_id=ignored";
        let identity =
            json!({"methods": ["application_credential"], "application_credential": {"id": "a", "secret": "b"}});
        assert_eq!(login(elsewhere), json!({ "identity": identity }));
    }

    #[test]
    fn the_option_that_nova_ignores_does_not_choose_the_endpoint() {
        assert_eq!(options("interface=admin").unwrap().placement.interfaces, ["internal", "public"]);
        assert_eq!(options("valid_interfaces=admin").unwrap().placement.interfaces, ["admin"]);
    }

    #[test]
    fn only_placements_credentials_must_be_whole_at_the_start() {
        let half = "auth_type=password\nauth_url=http://keystone\nuser_id=nova\n";
        let options = options(&format!("[neutron]\n{half}[service_user]\nsend_service_user_token=1\n{half}")).unwrap();
        for service in [options.neutron, options.service_user.unwrap()] {
            let named = format!("[{}] password", service.section);
            assert!(matches!(&service.auth, Some(Auth::Unusable { why }) if why.contains(&named)), "{service:?}");
        }
    }

    #[test]
    fn periods_follow_novas_rules() {
        let periods = |more| {
            let options = options(more).unwrap();
            (options.service_down_time.as_secs(), options.discovery_interval.map(|interval| interval.as_secs()))
        };
        assert_eq!(periods(""), (60, None));
        assert_eq!(
            periods("[DEFAULT]\nreport_interval=61\n[scheduler]\ndiscover_hosts_in_cells_interval=0"),
            (152, Some(60))
        );
        assert_eq!(
            periods("[DEFAULT]\nperiodic_enable=no\n[scheduler]\ndiscover_hosts_in_cells_interval=5"),
            (60, None)
        );
    }
}
