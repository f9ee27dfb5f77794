use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;

use super::*;

fn parse(url: &str) -> Address {
    Address::parse(url, "").unwrap()
}

fn password(address: &Address) -> Option<&str> {
    address.password.as_ref().map(ExposeSecret::expose_secret)
}

fn tls(query: &str) -> TlsOptions {
    match parse(&format!("mysql://db/nova?{query}")).encryption {
        Encryption::Required(options) => options,
        other => panic!("{query} gives {other:?}"),
    }
}

#[test]
fn urls_are_cut_as_sqlalchemy_cuts_them() {
    for (url, user, secret, host, port) in [
        ("mysql+pymysql://nova:pw@db/nova", Some("nova"), Some("pw"), "db", 3306),
        (
            "mysql://nova:a/b#c+d?e:f%40@db:3307/nova?charset=utf8&plugin=x",
            Some("nova"),
            Some("a/b#c+d?e:f@"),
            "db",
            3307,
        ),
        ("mysql://me@site:pw@[fd00::1]:4/nova", Some("me@site"), Some("pw"), "fd00::1", 4),
        ("mysql://nova@db:3307/nova", Some("nova"), None, "db", 3307),
        ("mysql://[::1]/nova", None, None, "::1", 3306),
        ("mariadb+pymysql:///nova?unix_socket=/run/db.sock", None, None, "localhost", 3306),
    ] {
        let address = parse(url);
        let found = (address.user.as_deref(), password(&address), address.host.as_str(), address.port);
        assert_eq!(found, (user, secret, host, port), "{url}");
        assert_eq!((address.database.as_str(), address.encryption), ("nova", Encryption::IfOffered));
    }
    assert_eq!(parse("mysql:///nova?unix_socket=/run/db.sock").socket.as_deref(), Some("/run/db.sock"));
}

#[test]
fn a_bad_url_is_explained_without_its_password() {
    for (url, cause) in [
        ("postgresql+psycopg2://nova:hush@db/nova", "PostgreSQL is not supported"),
        ("sqlite:///hush.db", "sqlite is not supported"),
        ("nova:hush@db/nova", "is not a URL"),
        ("mysql://nova:hush/nova", "port"),
        ("mysql://nova:a@hush@db/nova", "%40"),
        ("mysql://nova:hush@db", "names no database"),
        ("mysql://nova:hush@db/nova?ssl_verify_cert=perhaps", "ssl_verify_cert must be"),
        ("mysql://nova:hush@db/nova?read_timeout=0", "read_timeout must be"),
    ] {
        let error = Address::parse(url, "").unwrap_err();
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }
    assert!(!format!("{:?}", parse("mysql://nova:hush@db/nova")).contains("hush"));
}

#[test]
fn tls_that_is_asked_for_is_required_and_verified_unless_turned_off() {
    assert_eq!(tls("ssl_ca=/ca.pem"), TlsOptions { ca_file: Some("/ca.pem".into()), ..TlsOptions::default() });
    assert_eq!(tls("ssl_verify_cert=true"), TlsOptions::default());
    assert!(tls("ssl_cert=/me.pem").verify_chain);
    let unnamed = tls("ssl_ca=/ca.pem&ssl_check_hostname=false");
    assert!(unnamed.verify_chain && !unnamed.verify_name);
    assert!(!tls("ssl_ca=/ca.pem&ssl_verify_cert=False").verify_chain);
    assert_eq!(parse("mysql://db/nova?ssl_disabled=true").encryption, Encryption::Off);
    let appended = Address::parse("mysql://db/nova?charset=utf8", "ssl_ca=/ca.pem").unwrap();
    assert_eq!(appended.encryption, Encryption::Required(tls("ssl_ca=/ca.pem")));
}

#[test]
fn time_limits_come_from_the_url_and_not_from_an_option_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[client]\nconnect-timeout = 0\n").unwrap();
    let limits = |query: &str| {
        let address = parse(&format!("mysql://db/nova?{query}"));
        (address.connect_timeout.as_secs(), address.read_timeout.as_secs())
    };
    assert_eq!(limits(&format!("read_default_file={}", file.path().display())), (10, 60));
    assert_eq!(limits("connect_timeout=30&read_timeout=600"), (30, 600));
}

#[test]
fn an_option_file_fills_in_what_the_url_lacks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}!includedir /etc/my.cnf.d\r\n[mysqld]\r\nport=1\r\n[client]\r\n# user=no\r\nuser = filed\r\n\
                password = \"a#b=c\"\r\nhost=other\r\nssl-ca=/ca.pem\r\nssl\r\n[second]\r\nport = 2\r\n";
    std::fs::write(&file, text).unwrap();
    let url = format!("mysql://db/nova?read_default_file={}", file.path().display());
    let address = parse(&url);
    let found = (address.user.as_deref(), password(&address), address.host.as_str(), address.port);
    assert_eq!(found, (Some("filed"), Some("a#b=c"), "db", 3306));
    assert_eq!(address.encryption, Encryption::Required(tls("ssl_ca=/ca.pem")));
    assert_eq!(parse(&format!("{url}&read_default_group=second")).port, 2);
    assert_eq!(parse(&format!("{url}.gone")).user, None);
}

#[test]
fn templates_take_their_parts_from_the_main_url() {
    let template = "{scheme}://{username}:{password}@{hostname}:{port}/{path}_cell1?{query}";
    for (template, base, filled) in [
        (template, "mysql+pymysql://u:p%40@db:7/nova?a=b", "mysql+pymysql://u:p%40@db:7/nova_cell1?a=b"),
        (template, "mysql://u:p@[::1]/nova", "mysql://u:p@[::1]:/nova_cell1?"),
        ("mysql://u:{{x}}@[{hostname}]/c", "mysql://[::1]/nova", "mysql://u:{x}@[::1]/c"),
        ("mysql://u:a{b}c@{hostname}/c", "mysql://db/nova", "mysql://u:a{b}c@{hostname}/c"),
        ("mysql://u:a}c@db/c", "mysql://db/nova", "mysql://u:a}c@db/c"),
    ] {
        assert_eq!(fill_template(template, base), filled);
        assert_eq!(parse(filled).user.as_deref(), Some("u"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn encoded_credentials_survive_a_url_and_a_template(user in ".{1,12}", secret in ".{1,24}", port: u16) {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let url = format!("mysql://{}:{}@db:{port}/nova", encode(&user), encode(&secret));
        for url in [&fill_template("{scheme}://{username}:{password}@{hostname}:{port}/cell", &url), &url] {
            let address = parse(url);
            prop_assert_eq!((address.user.as_ref(), password(&address), address.port), (Some(&user), Some(&*secret), port));
        }
    }

    #[test]
    fn a_raw_password_runs_to_the_first_at_sign(secret in "[^@%]{1,24}") {
        let address = parse(&format!("mysql://nova:{secret}@db/nova"));
        prop_assert_eq!((password(&address), address.host.as_str()), (Some(&*secret), "db"));
    }

    #[test]
    fn any_text_gives_an_address_or_an_error(rest in r"([:/@?\[\]{}%&=#é1a]|\{port\}|\{hostname\}){0,16}") {
        let url = format!("mysql://{rest}");
        if let Ok(address) = Address::parse(&fill_template(&url, &url), &rest) {
            prop_assert!(!address.host.is_empty() && !address.database.is_empty());
        }
    }
}
