//! Filters that read aggregates.

use serde_json::json;

use super::*;
use crate::model::Node;

fn abc() -> Cloud {
    Cloud::named(&["a", "b", "c"])
}

#[test]
fn zones_fall_back_to_the_default() {
    let trial =
        Trial::new("AvailabilityZoneFilter", abc().aggregate("x", &[("availability_zone", "east, west")], &["a"]));
    for (zone, passing) in [("", "a b c"), ("west", "a"), ("nova", "b c"), ("north", "")] {
        assert_eq!(trial.passing(&Request { availability_zone: Some(zone.into()), ..request() }), passing, "{zone}");
    }
}

#[test]
fn tenant_keys_may_have_suffixes_from_release_30() {
    let cloud = abc().aggregate("x", &[("filter_tenant_id", "p, q")], &["a"]).aggregate(
        "y",
        &[("filter_tenant_id2", "r")],
        &["a", "b"],
    );
    for (release, project, passing) in [(30, "q", "a c"), (30, "r", "a b c"), (30, "s", "c"), (29, "r", "b c")] {
        let trial = Trial::new("AggregateMultiTenancyIsolation", cloud.clone().release(release));
        assert_eq!(trial.passing(&Request { project_id: project.into(), ..request() }), passing, "{release} {project}");
    }
}

#[test]
fn hosts_that_list_flavors_take_no_others() {
    let cloud = abc().aggregate("x", &[("instance_type", "big")], &["a", "b"]).aggregate(
        "y",
        &[("instance_type", "tiny , small")],
        &["b"],
    );
    assert_eq!(Trial::new("AggregateTypeAffinityFilter", cloud).passing(&request()), "b c");
}

#[test]
fn image_properties_are_compared_as_python_prints_them() {
    let cloud = abc().aggregate("x", &[("os_distro", "ubuntu,debian"), ("hw_pmu", "true")], &["a"]).aggregate(
        "y",
        &[("hw_pmu", "True"), ("hw_cpu_cores", "4")],
        &["b"],
    );
    let mut trial = Trial::new("AggregateImagePropertiesIsolation", cloud);
    for (properties, passing) in [
        (json!({}), "a b c"),
        (json!({"os_distro": "debian", "hw_cpu_cores": 4}), "a b c"),
        (json!({"os_distro": "arch"}), "b c"),
        (json!({"hw_pmu": true}), "b c"),
        (json!({"hw_pmu": false, "hw_cpu_cores": 0}), "a b c"),
        (json!({"hw_cpu_cores": 2}), "a c"),
    ] {
        assert_eq!(trial.passing(&with_image(properties.clone())), passing, "{properties}");
    }
    trial.options.isolation.property_prefix = "hw_".into();
    assert_eq!(trial.passing(&with_image(json!({"os_distro": "arch", "hw_cpu_cores": 2}))), "a c");
}

#[test]
fn extra_specs_need_matching_metadata() {
    let cloud = abc()
        .aggregate("x", &[("ssd", "true"), ("gen", "junk, 3, 7"), ("a:b", "1")], &["a"])
        .aggregate("y", &[("ssd", "false"), ("gen", "5")], &["b"])
        .aggregate("no hosts", &[("gen", "junk")], &[]);
    let trial = Trial::new("AggregateInstanceExtraSpecsFilter", cloud);
    for (key, value, passing) in [
        ("ssd", "true", "a"),
        ("aggregate_instance_extra_specs:ssd", "<or> true <or> false", "a b"),
        ("aggregate_instance_extra_specs:a:b", "1", "a"),
        ("hw:cpu_policy", "dedicated", "a b c"),
        ("gen", ">= 6", "a"),
        ("absent", "s!= x", ""),
    ] {
        assert_eq!(trial.passing(&with_specs(&[(key, value)])), passing, "{key}");
    }
    assert!(trial.run(&with_specs(&[("gen", ">= 8")])).unwrap_err().contains("\"gen\" compares a number"));
    assert_eq!(
        trial.why_not(&with_specs(&[("ssd", "true")]), "c").cause.to_string(),
        "has no aggregate metadata for extra spec ssd"
    );
}

#[test]
fn counts_stay_below_the_lowest_limit_and_junk_falls_back() {
    for (plain, key, limit) in
        [("IoOpsFilter", "max_io_ops_per_host", 8), ("NumInstancesFilter", "max_instances_per_host", 50)]
    {
        let busy = |host, count| match plain {
            "IoOpsFilter" => Node { io_ops: count, ..node(host) },
            _ => Node { num_instances: count, ..node(host) },
        };
        let cloud = Cloud::of([
            busy("under", limit - 1),
            busy("at", limit),
            busy("raised", limit),
            busy("lowest", 2),
            busy("junk", 2),
        ])
        .aggregate("x", &[(key, "99")], &["raised", "lowest"])
        .aggregate("y", &[(key, " 2")], &["lowest", "junk"])
        .aggregate("z", &[(key, "1.0")], &["junk"]);
        assert_eq!(Trial::new(plain, cloud.clone()).passing(&request()), "under lowest junk");
        let trial = Trial::new(&format!("Aggregate{plain}"), cloud);
        assert_eq!(trial.passing(&request()), "under raised junk");
        assert_eq!(trial.why_not(&request(), "lowest"), Reason::for_now(Cause::OverLimit { option: key }).short(3, 2));
    }
}

#[test]
fn blazar_keeps_its_pools_for_their_owners() {
    let cloud = Cloud::named(&["plain", "free", "owned", "lent", "foreign"])
        .aggregate("freepool", &[], &["free", "owned"])
        .aggregate("r1", &[("availability_zone", "blazar_1"), ("blazar:owner", "project")], &["owned"])
        .aggregate("r2", &[("availability_zone", "blazar:2"), ("project", "blazar:tenant")], &["lent"])
        .aggregate("r3", &[("availability_zone", "blazar_3"), ("blazar:owner", "other")], &["foreign"]);
    let mut trial = Trial::new("BlazarFilter", cloud);
    let preemptible = with_specs(&[("blazar:preemptible", "Yes")]);
    for (request, passing) in [
        (request(), "plain"),
        (with_hints(&[("reservation", "r1")]), "owned"),
        (with_hints(&[("reservation", "r2"), ("reservation", "r3")]), "lent"),
        (with_specs(&[("aggregate_instance_extra_specs:reservation", "x")]), "plain free owned lent foreign"),
        (preemptible.clone(), "plain"),
    ] {
        assert_eq!(trial.passing(&request), passing, "{request:?}");
    }
    trial.options.blazar.allow_preemptibles = true;
    assert_eq!(trial.passing(&preemptible), "free");
}
