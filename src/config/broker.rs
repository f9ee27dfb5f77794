//! `transport_url`, `[oslo_messaging_rabbit]` and `[oslo_messaging_notifications]`.

use std::time::Duration;

use rustls::version::{TLS12, TLS13};
use secrecy::{ExposeSecret, SecretString};

use super::oslo::{Conf, ConfError, Name, Section, system_host_name};
use crate::rpc::{
    BrokerOptions, BrokerTls, Codec, LoginMethod, NotifierDriver, NotifierOptions, QueueManager, QueueOptions,
    ServerOptions, TransportUrl,
};
use crate::tls::TlsOptions;

/// What a URL's query may set: the options of `[oslo_messaging_rabbit]` in any release, and plain AMQP's `heartbeat`.
const QUERY_KEYS: &str = "amqp_auto_delete amqp_durable_queues conn_pool_min_size conn_pool_ttl direct_mandatory_flag \
    enable_cancel_on_failover heartbeat heartbeat_in_pthread heartbeat_rate heartbeat_timeout_threshold hostname \
    kombu_compression kombu_failover_strategy kombu_missing_consumer_retry_timeout kombu_reconnect_delay \
    kombu_reconnect_splay processname rabbit_ha_queues rabbit_interval_max rabbit_login_method \
    rabbit_qos_prefetch_count rabbit_quorum_delivery_limit rabbit_quorum_max_memory_bytes \
    rabbit_quorum_max_memory_length rabbit_quorum_queue rabbit_retry_backoff rabbit_retry_interval \
    rabbit_stream_fanout rabbit_transient_queues_ttl rabbit_transient_quorum_queue rpc_conn_pool_size ssl ssl_ca_file \
    ssl_cert_file ssl_enforce_fips_mode ssl_enforce_hostname_verification ssl_key_file ssl_version \
    tls_maximum_version tls_minimum_version use_queue_manager";

const DAY: u64 = 86_400;
const MOST_SLOTS: usize = 65_536;
/// The bound that oslo.messaging sets on `kombu_reconnect_delay`.
const LONGEST_RECONNECT_DELAY: f64 = 4.5;

impl BrokerOptions {
    pub fn from_conf(conf: &Conf) -> Result<Self, ConfError> {
        from_section(conf, &conf.section("DEFAULT"))
    }

    /// Takes `url`, if there is one, in place of `transport_url`.
    pub fn read(conf: &Conf, url: Option<&SecretString>) -> Result<Self, ConfError> {
        match url {
            Some(url) => read(conf, url.expose_secret(), |why| ConfError::new(format!("the broker's URL {why}"))),
            None => Self::from_conf(conf),
        }
    }
}

impl ServerOptions {
    pub fn from_conf(conf: &Conf, topic: &str) -> Result<Self, ConfError> {
        let (default, host) = (conf.section("DEFAULT"), conf.host()?);
        if topic.len() + 1 + host.len() > 255 {
            return Err(default.invalid("host", "is too long for the name of a queue"));
        }
        let pool_size = Name::new("executor_thread_pool_size").formerly("rpc_thread_pool_size");
        if default.integer_or(pool_size.clone(), 1)? < 1 {
            return Err(default.invalid(pool_size, format!("must be from 1 to {MOST_SLOTS}")));
        }
        Ok(Self { topic: topic.to_owned(), host, concurrency: default.integer_near(pool_size, 1..=MOST_SLOTS, 64)? })
    }
}

impl NotifierOptions {
    /// `main` is the broker to use unless notifications have a `transport_url` of their own.
    pub fn from_conf(conf: &Conf, main: &BrokerOptions) -> Result<Self, ConfError> {
        let section = conf.section("oslo_messaging_notifications");
        let driver = Name::new("driver").retired_in("DEFAULT", "notification_driver");
        let mut drivers = Vec::new();
        for name in section.multi_or(driver.clone(), &[])? {
            let known = match name.as_str() {
                "messaging" => NotifierDriver::Messaging,
                "messagingv2" => NotifierDriver::MessagingV2,
                "log" => NotifierDriver::Log,
                "" | "noop" | "test" => continue,
                "routing" => return Err(section.invalid(driver, "must be messagingv2, messaging, log or noop")),
                _ => {
                    let why =
                        format!("{name:?} is no driver, so as in Nova it is ignored. Give each on a line of its own");
                    section.warn(driver.clone(), why);
                    continue;
                }
            };
            if !drivers.contains(&known) {
                drivers.push(known);
            }
        }
        let broker = if drivers.iter().all(|&driver| driver == NotifierDriver::Log) {
            None
        } else if section.secret("transport_url")?.is_some() {
            Some(from_section(conf, &section)?)
        } else {
            Some(main.clone())
        };
        let topics = Name::new("topics").retired_in("DEFAULT", "notification_topics");
        Ok(Self {
            drivers,
            broker,
            topics: section.list_or(topics, &["notifications"])?,
            retries: u32::try_from(section.integer_or("retry", -1)?).ok(),
        })
    }
}

fn from_section(conf: &Conf, section: &Section<'_>) -> Result<BrokerOptions, ConfError> {
    let url = section.secret("transport_url")?.unwrap_or_else(|| "rabbit://".into());
    read(conf, url.expose_secret(), |why| section.invalid("transport_url", why))
}

fn read(conf: &Conf, url: &str, invalid_url: impl Fn(&str) -> ConfError) -> Result<BrokerOptions, ConfError> {
    let TransportUrl { nodes, vhost, demands_tls, mut query } = TransportUrl::parse(url).map_err(&invalid_url)?;
    for (key, _) in &mut query {
        if !QUERY_KEYS.split(' ').any(|known| known == key) {
            return Err(invalid_url(&format!("sets `{key}`, which is not an option of [oslo_messaging_rabbit]")));
        }
        if key == "heartbeat" {
            "heartbeat_timeout_threshold".clone_into(key);
        }
    }
    let rabbit = conf.section("oslo_messaging_rabbit").overridden_by_query(query);
    let seconds =
        |name: Name<'_>, least, default| rabbit.integer_near(name, least..=DAY, default).map(Duration::from_secs);
    let reconnect_delay = conf.tolerate(rabbit.float_or("kombu_reconnect_delay", 1.0)).unwrap_or(1.0);
    if !(0.0..=LONGEST_RECONNECT_DELAY).contains(&reconnect_delay) {
        rabbit.warn("kombu_reconnect_delay", format!("is not from 0 to {LONGEST_RECONNECT_DELAY}, as Nova demands"));
    }
    let resend_window = Name::new("kombu_missing_consumer_retry_timeout").formerly("kombu_reconnect_timeout");
    let control_exchange = conf.section("DEFAULT").non_empty("control_exchange")?.unwrap_or_else(|| "nova".to_owned());
    let uses_tls = rabbit.boolean_or(Name::new("ssl").retired("rabbit_use_ssl"), false)? || demands_tls;
    Ok(BrokerOptions {
        nodes,
        vhost,
        tls: uses_tls.then(|| tls(conf, &rabbit)).transpose()?,
        login_method: login_method(&rabbit)?,
        heartbeat_timeout: seconds("heartbeat_timeout_threshold".into(), 0, 60)?,
        reconnect_delay: Duration::from_secs_f64(reconnect_delay.clamp(0.0, DAY as f64)),
        first_retry: seconds("rabbit_retry_interval".into(), 1, 1)?,
        longest_retry: seconds("rabbit_interval_max".into(), 1, 30)?,
        resend_window: seconds(resend_window, 0, 60)?,
        compression: compression(&rabbit)?,
        control_exchange,
        queues: queues(&rabbit)?,
    })
}

fn login_method(rabbit: &Section<'_>) -> Result<LoginMethod, ConfError> {
    match rabbit.string_or("rabbit_login_method", "AMQPLAIN")?.as_str() {
        "AMQPLAIN" => Ok(LoginMethod::AmqPlain),
        "PLAIN" => Ok(LoginMethod::Plain),
        "EXTERNAL" => Ok(LoginMethod::External),
        "RABBIT-CR-DEMO" => Ok(LoginMethod::RabbitCrDemo),
        _ => Err(rabbit.invalid("rabbit_login_method", "must be AMQPLAIN, PLAIN, EXTERNAL or RABBIT-CR-DEMO")),
    }
}

fn compression(rabbit: &Section<'_>) -> Result<Option<Codec>, ConfError> {
    let unknown =
        || rabbit.invalid("kombu_compression", "must be gzip or bzip2, on every service that calls the scheduler");
    rabbit.non_empty("kombu_compression")?.map(|name| Codec::named(&name).ok_or_else(unknown)).transpose()
}

fn tls(conf: &Conf, rabbit: &Section<'_>) -> Result<BrokerTls, ConfError> {
    if rabbit.boolean_or("ssl_enforce_fips_mode", false)? {
        return Err(rabbit.invalid("ssl_enforce_fips_mode", "is not supported: novasched has no FIPS mode"));
    }
    let version = |key, default| match rabbit.non_empty(key)?.as_deref() {
        None => Ok(default),
        Some("1.2") => Ok(0),
        Some("1.3") => Ok(1),
        Some(_) => Err(rabbit.invalid(key, "must be 1.2 or 1.3")),
    };
    let (least, most) = (version("tls_minimum_version", 0)?, version("tls_maximum_version", 1)?);
    if least > most {
        return Err(rabbit.invalid("tls_minimum_version", "is above tls_maximum_version"));
    }
    let trust = TlsOptions {
        ca_file: rabbit.path(Name::new("ssl_ca_file").retired("kombu_ssl_ca_certs"))?,
        ca_dir: None,
        cert_file: rabbit.path(Name::new("ssl_cert_file").retired("kombu_ssl_certfile"))?,
        key_file: rabbit.path(Name::new("ssl_key_file").retired("kombu_ssl_keyfile"))?,
        verify_chain: !conf.section("novasched").boolean_or("broker_tls_insecure", false)?,
        verify_name: rabbit.boolean_or("ssl_enforce_hostname_verification", true)?,
    };
    Ok(BrokerTls { trust, versions: [&TLS12, &TLS13][least..=most].to_vec() })
}

fn queues(rabbit: &Section<'_>) -> Result<QueueOptions, ConfError> {
    let flag = |key| rabbit.boolean_or(key, false);
    // Older releases misspelt these two.
    let limit = |key, misspelt| Name::new(key).retired(misspelt);
    let memory_length = limit("rabbit_quorum_max_memory_length", "rabbit_quroum_max_memory_length");
    let memory_bytes = limit("rabbit_quorum_max_memory_bytes", "rabbit_quroum_max_memory_bytes");
    let manager = QueueManager {
        hostname: rabbit.non_empty("hostname")?.unwrap_or_else(system_host_name),
        process_name: rabbit.string_or("processname", "nova-scheduler")?,
    };
    let queues = QueueOptions {
        durable: flag("amqp_durable_queues")?,
        may_become_durable: false,
        auto_delete: flag("amqp_auto_delete")?,
        mirrored: flag("rabbit_ha_queues")?,
        quorum: flag("rabbit_quorum_queue")?,
        transient_quorum: flag("rabbit_transient_quorum_queue")?,
        stream_fanout: flag("rabbit_stream_fanout")?,
        quorum_delivery_limit: rabbit.integer_near("rabbit_quorum_delivery_limit", -1..=i64::MAX, 0)?,
        quorum_max_memory_length: rabbit.integer_near(memory_length, 0..=u32::MAX, 0)?,
        quorum_max_memory_bytes: rabbit.integer_near(memory_bytes, 0..=i64::MAX, 0)?,
        transient_ttl_seconds: rabbit.integer_near("rabbit_transient_queues_ttl", 0..=u32::MAX, 1800)?,
        prefetch: rabbit.integer_near("rabbit_qos_prefetch_count", 0..=u16::MAX, 0)?,
        cancel_on_failover: flag("enable_cancel_on_failover")?,
        manager: flag("use_queue_manager")?.then_some(manager),
    };
    if queues.mirrored && (queues.quorum || queues.transient_quorum) {
        return Err(rabbit.invalid("rabbit_ha_queues", "cannot be combined with quorum queues; turn it off"));
    }
    if queues.auto_delete && queues.quorum {
        return Err(rabbit.invalid("amqp_auto_delete", "cannot be combined with rabbit_quorum_queue; turn it off"));
    }
    if queues.stream_fanout && !queues.transient_quorum {
        return Err(rabbit.invalid("rabbit_stream_fanout", "needs rabbit_transient_quorum_queue = true"));
    }
    Ok(queues)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(text: &str) -> Result<BrokerOptions, ConfError> {
        BrokerOptions::from_conf(&Conf::parse(text).unwrap())
    }

    #[test]
    fn the_query_beats_the_file() {
        let options = options(
            "[DEFAULT]\ntransport_url = rabbit://u:planted@a,u:planted@b/?ssl=1&ssl_ca_file=/$$ca&rabbit_quorum_queue=no\n\
             [oslo_messaging_rabbit]\nssl = false\nrabbit_quorum_queue = true\namqp_durable_queues = true\n",
        )
        .unwrap();
        assert!(!format!("{options:?}").contains("planted"));
        assert!(options.queues.durable && !options.queues.quorum);
        assert_eq!(options.tls.unwrap().trust, TlsOptions { ca_file: Some("/$ca".into()), ..TlsOptions::default() });
    }

    #[test]
    fn amqps_never_falls_back_to_plain_text() {
        let options = BrokerOptions::read(&Conf::default(), Some(&"amqps://h/?ssl=false&heartbeat=7".into())).unwrap();
        assert!(options.tls.is_some());
        assert_eq!(options.heartbeat_timeout, Duration::from_secs(7));
    }

    #[test]
    fn refusals_name_the_option_and_not_the_password() {
        for (query, named) in [
            ("sssl=true", "nova.conf:2: [DEFAULT] transport_url: sets `sssl`"),
            ("ssl=maybe", "ssl"),
            ("rabbit_ha_queues=1&rabbit_quorum_queue=1", "rabbit_ha_queues"),
            ("rabbit_stream_fanout=1", "rabbit_transient_quorum_queue"),
            ("kombu_compression=zstd", "kombu_compression"),
            ("ssl=1&tls_minimum_version=1.3&tls_maximum_version=1.2", "tls_minimum_version"),
            ("rabbit_login_method=GSSAPI", "rabbit_login_method"),
        ] {
            let error = options(&format!("[DEFAULT]\ntransport_url = rabbit://u:planted@h/?{query}")).unwrap_err();
            assert!(error.to_string().contains(named) && !error.to_string().contains("planted"), "{error}");
        }
    }

    #[test]
    fn notifications_use_their_own_broker_and_only_when_a_driver_needs_one() {
        let broker = |lines: &str| {
            let conf = Conf::parse(&format!(
                "[DEFAULT]\ntransport_url=rabbit://main\n[oslo_messaging_notifications]\n{lines}"
            ));
            let conf = conf.unwrap();
            let options = NotifierOptions::from_conf(&conf, &BrokerOptions::from_conf(&conf).unwrap());
            options.map(|options| options.broker.map(|broker| broker.addresses()))
        };
        assert_eq!(broker("driver=noop\ndriver=log\ntransport_url=kafka://other"), Ok(None));
        assert_eq!(broker("driver=messagingv2"), Ok(Some("main:5672".to_owned())));
        assert_eq!(broker("driver=messaging\ntransport_url=rabbit://other"), Ok(Some("other:5672".to_owned())));
        assert_eq!(broker("driver=messagingv2,log"), Ok(None));
        assert!(broker("driver=routing").is_err());
    }

    #[test]
    fn quorum_queues_may_be_given_no_delivery_limit() {
        let options = options("[oslo_messaging_rabbit]\nrabbit_quorum_delivery_limit = -1").unwrap();
        assert_eq!(options.queues.quorum_delivery_limit, -1);
    }
}
