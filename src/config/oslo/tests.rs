//! What a comparison with oslo.config cannot show: messages, default places, permissions and leniency.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn errors_give_the_place_and_never_the_value() {
    let conf = Conf::parse("[a]\nflag = planted\ncount = 3 # planted\npassword = pa$planted\nratio = nan\n").unwrap();
    let section = conf.section("a");
    let errors = [
        (section.boolean("flag").unwrap_err(), "nova.conf:2: [a] flag: must be true or false"),
        (section.integer("count").unwrap_err(), "nova.conf:3: [a] count: must be a whole number (a comment needs"),
        (section.secret("password").unwrap_err(), "nova.conf:4: [a] password: holds `$`"),
        (section.float("ratio").unwrap_err(), "nova.conf:5: [a] ratio: must be a finite number"),
        (section.invalid("absent", "is needed"), "[a] absent: is needed"),
        (Conf::parse("[a]\n\nplanted").unwrap_err(), "nova.conf:3: expected `option = value`"),
    ];
    for (error, start) in errors {
        assert!(error.to_string().starts_with(start) && !error.to_string().contains("planted"), "{error}");
    }
    assert!(!format!("{conf:?} {section:?}").contains("planted"));
}

#[test]
fn a_byte_order_mark_and_a_latin_1_comment_do_no_harm() {
    let assignments = ini::parse(b"\xef\xbb\xbf[a]\r\n# Andr\xe9\r\nk = v\r\n").ok().unwrap();
    assert_eq!((&*assignments[0].section, &*assignments[0].value, assignments[0].line), ("a", "v", 3));
    assert_eq!(ini::parse(b"[a]\nk = \xe9").err().unwrap().line, 2);
}

#[test]
fn substitution_knows_novas_defaults_and_always_ends() {
    let doubling: String = (0..30).map(|n| format!("d{n} = ${{d{0}}}${{d{0}}}\n", n + 1)).collect();
    let text = format!("[DEFAULT]\nmy_ip = 10.0.0.1\na = $host/$my_block_storage_ip\nb = $b\n{doubling}d30 = x");
    let conf = Conf::parse(&text).unwrap();
    let section = conf.section("DEFAULT");
    assert_eq!(section.string_or("a", "").unwrap(), format!("{}/10.0.0.1", system_host_name()));
    assert!(section.string("b").is_err() && section.string("d0").is_err());
}

#[test]
fn default_places_serve_each_kind_of_source_that_is_not_given() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    for name in ["home/nova.conf", "etc/nova.conf", "etc/nova-scheduler.conf", "etc/nova.conf.d/a.conf", "own/b.conf"] {
        fs::create_dir_all(at(name).parent().unwrap()).unwrap();
        fs::write(at(name), "").unwrap();
    }
    let paths = |given: &[ConfSource]| files::paths(given, &[at("home"), at("etc")], drop).unwrap();
    assert_eq!(paths(&[]), ["home/nova.conf", "etc/nova-scheduler.conf", "etc/nova.conf.d/a.conf"].map(at));
    assert_eq!(paths(&[ConfSource::File(at("x"))]), ["etc/nova.conf.d/a.conf", "x"].map(at));
    assert_eq!(
        paths(&[ConfSource::Dir(at("own"))]),
        ["home/nova.conf", "etc/nova-scheduler.conf", "own/b.conf"].map(at)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_one_line_value_can_be_written(value in r#"(\PC|["'$ #=]){0,20}"#, end in "\n|\r\n|") {
        prop_assume!(!value.contains("\\$"));
        let conf = Conf::parse(&format!("[a]\nk = \"{}\"{end}", value.replace('$', "$$"))).unwrap();
        prop_assert_eq!(conf.section("a").string("k").unwrap(), Some(value));
    }

    #[test]
    fn any_text_is_read_or_refused_with_its_line(text in r#"(\[a\]\n|k=|[\[\]k=:"'$\\{}.é_1, #\n\r]){0,30}"#) {
        let outcome = Conf::parse(&format!("[a]\n{text}")).and_then(|conf| {
            let section = conf.section("a");
            section.multi("k").and(section.list("k")).and(section.integer("k"))
        });
        if let Err(error) = outcome {
            prop_assert!(error.to_string().starts_with("nova.conf:"), "{}", error);
        }
    }
}
