use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::oslo::ConfSource;
use super::*;

fn read(text: &str) -> Reading {
    read_conf(&Conf::parse(text).unwrap())
}

fn read_conf(conf: &Conf) -> Reading {
    let standalone = Some(Location::beside("cloud.yaml".into()));
    Config::read(conf, Overrides { standalone, ..Overrides::default() })
}

/// A mistake in each part of the configuration.
const MISTAKES: [(&str, &str, &str); 9] = [
    ("filter_scheduler", "host_subset_size", "0"),
    ("novasched", "claim_timeout", "never"),
    ("notifications", "notification_format", "short"),
    ("DEFAULT", "executor_thread_pool_size", "0"),
    ("DEFAULT", "use_json", "perhaps"),
    ("novasched", "http_token", "short"),
    ("novasched", "strict_file_permissions", "perhaps"),
    ("oslo_messaging_notifications", "driver", "routing"),
    ("oslo_messaging_rabbit", "rabbit_login_method", "GSSAPI"),
];

fn written(mistakes: &[(&str, &str, &str)]) -> String {
    mistakes.iter().map(|(section, key, value)| format!("[{section}]\n{key} = {value}\n")).collect()
}

#[test]
fn any_one_mistake_is_listed_and_stops_a_worker() {
    assert!(read("").into_config().is_ok());
    for mistake @ (_, key, _) in MISTAKES {
        let reading = read(&written(&[mistake]));
        let listed = reading.errors.clone();
        assert!(matches!(&listed[..], [error] if error.to_string().contains(key)), "{key}: {listed:?}");
        assert_eq!(reading.into_config().err(), Some(listed));
    }
}

#[test]
fn mistakes_in_several_parts_are_all_listed_and_leave_the_other_parts_usable() {
    let mistakes = &MISTAKES[..8];
    let reading = read(&written(mistakes));
    assert_eq!(reading.errors.len(), mistakes.len());
    for (error, (_, key, _)) in reading.errors.iter().zip(mistakes) {
        assert!(error.to_string().contains(key), "{key}: {error}");
    }
    assert!(reading.broker.is_some() && reading.setup.is_none());
}

#[test]
fn strict_permissions_refuse_only_secrets_that_everyone_can_reach() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (line, mode, is_refused) in [
        ("password = planted", 0o644, true),
        ("password = planted", 0o602, true),
        ("password = planted", 0o640, false),
        ("connection = mysql://nova:planted@db/nova", 0o644, true),
        ("auth_url = https://keystone:5000/v3", 0o666, false),
        ("send_service_user_token = true", 0o644, false),
    ] {
        fs::write(file.path(), format!("[novasched]\nstrict_file_permissions = true\n[other]\n{line}")).unwrap();
        fs::set_permissions(file.path(), fs::Permissions::from_mode(mode)).unwrap();
        let conf = Conf::load(&[ConfSource::File(file.path().to_owned())], false).unwrap();
        let verdict = read_conf(&conf).into_config().map(drop);
        assert_eq!(verdict.is_err(), is_refused, "{line} {mode:o}");
        assert!(!format!("{verdict:?}").contains("planted"));
    }
}
