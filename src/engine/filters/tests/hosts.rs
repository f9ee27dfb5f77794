//! Filters that read a host's service, name, address or metrics.

use chrono::TimeDelta;

use super::*;
use crate::model::{Node, Service};

#[test]
fn a_service_must_be_enabled_and_recently_heard_from() {
    let seen = |ago_ms| Service { last_seen: Some(NOW - TimeDelta::milliseconds(ago_ms)), ..Service::default() };
    for (service, cause) in [
        (seen(60_000), None),
        (seen(-60_000), None),
        (Service::default(), None),
        (seen(60_001), Some("is down")),
        (seen(-60_001), Some("in the future")),
        (Service { disabled: true, ..seen(0) }, Some("is disabled")),
        (Service { forced_down: true, ..Service::default() }, Some("is forced down")),
    ] {
        let trial = Trial::new("ComputeFilter", Cloud::named(&["a"]).service("a", service.clone()));
        assert_eq!(trial.passing(&request()).is_empty(), cause.is_some(), "{service:?}");
        assert!(
            cause.is_none_or(|cause| trial.why_not(&request(), "a").cause.to_string().contains(cause)),
            "{service:?}"
        );
    }
}

#[test]
fn isolated_images_and_hosts_belong_together() {
    let mut trial = Trial::new("IsolatedHostsFilter", Cloud::named(&["vault", "open"]));
    trial.options.isolation.hosts.insert("vault".into());
    trial.options.isolation.images.insert("secret".into());
    for (image, restrict, passing) in [
        (Some("secret"), true, "vault"),
        (Some("secret"), false, "vault"),
        (Some("other"), true, "open"),
        (None, true, "open"),
        (Some("other"), false, "vault open"),
    ] {
        trial.options.isolation.restrict_hosts_to_images = restrict;
        let mut request = request();
        request.image.id = image.map(Into::into);
        assert_eq!(trial.passing(&request), passing, "{image:?} {restrict}");
    }
}

#[test]
fn a_network_is_given_by_length_or_by_mask() {
    let at = |host, address: &str| Node { address: address.parse().ok(), ..node(host) };
    let cloud = Cloud::of([at("a", "192.0.2.1"), at("b", "192.0.3.1"), at("six", "c000:201::1"), at("none", "")]);
    let trial = Trial::new("SimpleCIDRAffinityFilter", cloud);
    assert_eq!(trial.passing(&with_hints(&[("cidr", "/8")])), "a b six none");
    assert_eq!(trial.passing(&with_hints(&[("build_near_host_ip", "192.0.2.99")])), "a");
    for (address, cidr, passing) in [
        ("192.0.2.99", "/23", Some("a b")),
        ("10.0.0.1", "/0", Some("a b")),
        ("192.0.3.1", "", Some("b")),
        ("192.0.3.9", "/255.255.255.0", Some("b")),
        ("192.0.3.9", "/0.0.1.255", Some("a b")),
        ("c000:201::2", "/64", Some("six")),
        ("192.0.2.1", "/33", None),
        ("192.0.2.1", "/255.0.255.0", None),
        ("192.0.2.1", "/ffff::", None),
        ("192.0.2", "/24", None),
    ] {
        let outcome = trial.run(&with_hints(&[("build_near_host_ip", address), ("cidr", cidr)]));
        assert_eq!(outcome.as_deref().ok(), passing, "{address}{cidr}");
    }
}

#[test]
fn every_weighed_metric_must_be_reported() {
    let with =
        |host, names: &[&str]| Node { metrics: names.iter().map(|&name| (name.into(), 1)).collect(), ..node(host) };
    let mut trial = Trial::new("MetricsFilter", Cloud::of([with("a", &["x", "y", "z"]), with("b", &["x"])]));
    assert_eq!(trial.passing(&request()), "a b");
    trial.options.metrics = vec!["x".into(), "y".into()];
    assert_eq!(trial.passing(&request()), "a");
    assert_eq!(trial.why_not(&request(), "b"), Reason::never(Cause::MissingMetric("y".into())));
}
