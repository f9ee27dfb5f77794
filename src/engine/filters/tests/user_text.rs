//! JsonFilter, and what any text at all does to the parsers.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::specs::mixed_cloud;
use super::*;

fn query(text: &str) -> Result<String, String> {
    Trial::new("JsonFilter", mixed_cloud()).run(&with_hints(&[("query", text)]))
}

#[test]
fn queries_follow_nova() {
    const ALL: &str = "x86 arm full bare";
    for (text, passing) in [
        ("", ALL),
        ("[]", ALL),
        (r#"["<", "$free_ram_mb", 1024]"#, "full"),
        (r#"[">", "$free_ram_mb", 1, 512.0]"#, "x86 arm bare"),
        (r#"["in", "$host", "arm", "bare"]"#, "arm bare"),
        (r#"["and", [">=", "$hypervisor_version", 8002000], ["<=", "$host", "g"]]"#, "full"),
        (r#"["or", ["=", "$stats.ssd", "true"], ["=", "$nodename", "arm"]]"#, "x86 arm"),
        (r#"["=", "$ram_allocation_ratio", 1, true]"#, ALL),
        (r#"["=", "$vcpus_total", "16"]"#, ""),
        (r#"["=", "$service.disabled", false]"#, ALL),
        (r#"["not", ["=", "$host", "arm"]]"#, "x86 full bare"),
        (r#"["and", ["not", true]]"#, ALL),
        (r#"["=", "$unknown.key", 1]"#, ""),
        (r#"["=", "$unknown", "", null, 1, 1]"#, ALL),
        (r#"["and"]"#, ALL),
        (r#"["or"]"#, ""),
    ] {
        assert_eq!(query(text).as_deref(), Ok(passing), "{text}");
    }
}

#[test]
fn a_bad_query_is_refused_with_its_cause() {
    let nested = |depth| format!("{}true{}", r#"["and","#.repeat(depth), "]".repeat(depth));
    let wide = |terms: usize| format!(r#"["or"{}]"#, ",1".repeat(terms - 2));
    assert!(query(&nested(32)).is_ok() && query(&wide(1024)).is_ok());
    for (text, cause) in [
        ("[", "cannot be read as JSON"),
        ("7", "must be a list"),
        (r#"["!=", 1, 2]"#, "does not start with"),
        (r#"["or", true, ["<", "$host", 1]]"#, "unlike types"),
        (r#"["=", "$cpu_info.arch", "x86_64"]"#, "not a dictionary"),
        (&nested(33), "more than 32 deep"),
        (&nested(2000), "recursion limit"),
        (&wide(1025), "more than 1024 terms"),
        (&" ".repeat(40_000), "longer than 32768 bytes"),
    ] {
        assert!(query(text).is_err_and(|error| error.contains(cause)), "{cause}");
    }
}

#[test]
fn a_malformed_hint_is_no_fault_until_a_host_reaches_its_filter() {
    let (trial, request) = (Trial::new("JsonFilter", mixed_cloud()), with_hints(&[("query", "[]"), ("query", "[]")]));
    let filter = trial.prepare(&request).unwrap().unwrap();
    assert_eq!(filter.retain(&mut vec![]), Ok(()));
    assert_eq!(
        filter.retain(&mut vec![0]),
        Err(Fault::invalid("The scheduler hint query takes one value, not a list."))
    );
}

fn queries() -> impl Strategy<Value = Value> {
    let variables =
        ["$host", "$free_ram_mb", "$stats", "$stats.ssd", "$service.x.y", "$supported_instances", "$", "$é."];
    let leaf = prop_oneof![
        select(variables.to_vec()).prop_map(Value::from),
        select(vec![json!(null), json!(true), json!({"a": [1]}), json!([]), json!(u64::MAX)]),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,3}".prop_map(Value::from),
    ];
    let operators = || select(vec!["=", "<", ">", "<=", ">=", "in", "not", "or", "and"]);
    let call = |(operator, arguments): (&str, Vec<Value>)| [operator.into()].into_iter().chain(arguments).collect();
    let term =
        leaf.prop_recursive(4, 24, 4, move |inner| (operators(), prop::collection::vec(inner, 0..4)).prop_map(call));
    (operators(), prop::collection::vec(term, 0..4)).prop_map(call)
}

/// Runs of words that mean something to one of the parsers, and of any others.
fn texts() -> impl Strategy<Value = String> {
    "(<or>|<in>|<all-in>|s?[<>=!]=?|nan|1e999|rc|post|[0-9]{1,21}|255\\.|[ ,./:_+v-]|\\PC){0,8}"
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_query_and_its_negation_share_out_the_hosts(inner in queries()) {
        let plain = json!(["and", inner]);
        match (query(&plain.to_string()), query(&json!(["not", plain]).to_string())) {
            (Ok(kept), Ok(others)) => {
                let mut hosts: Vec<_> = kept.split_whitespace().chain(others.split_whitespace()).collect();
                hosts.sort_unstable();
                prop_assert_eq!(hosts, ["arm", "bare", "full", "x86"]);
            }
            (one, other) => prop_assert_eq!(one, other),
        }
    }

    #[test]
    fn any_text_gives_verdicts_or_a_fault_that_names_no_host(text in texts(), other in texts()) {
        for (filter, request) in [
            ("JsonFilter", with_hints(&[("query", &text)])),
            ("SimpleCIDRAffinityFilter", with_hints(&[("build_near_host_ip", "192.0.2.1/"), ("cidr", &text)])),
            ("SameHostFilter", with_hints(&[("same_host", &text)])),
            ("ComputeCapabilitiesFilter", with_specs(&[("host", &text)])),
            ("ComputeCapabilitiesFilter", with_specs(&[("vcpus_total", &text), (&format!("capabilities:{other}"), &text)])),
            ("ImagePropertiesFilter", with_image(json!({"hw_vm_mode": "hvm", "img_hv_requested_version": text}))),
        ] {
            if let Err(message) = Trial::new(filter, mixed_cloud()).run(&request) {
                prop_assert!(message.starts_with("The ") && !message.contains("x86"), "{message}");
            }
        }
    }
}
