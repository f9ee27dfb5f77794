//! Filters that match extra specs and image properties against a host.

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::engine::filters::support::requirement::Requirement;
use crate::model::{Node, Platform};

/// Two nodes share a platform, with another between them.
pub(super) fn mixed_cloud() -> Cloud {
    let arm = Platform {
        hypervisor_version: 6_002_001,
        cpu_info: json!({"arch": "aarch64", "features": ["sve"], "smt": true, "maxphysaddr": {"bits": 40}}),
        supported_instances: vec![["aarch64", "qemu", "hvm"].map(String::from)],
        ..platform()
    };
    let stats = vec![("ssd".into(), "true".into()), ("rack".into(), r#"{"row": 7}"#.into())];
    let x86 = Node { stats, ..node("x86") };
    let full = Node { free_ram_mb: 512, platform: x86.platform.clone(), ..node("full") };
    let bare = Platform { cpu_info: json!("baremetal cpu"), ..Platform::default() };
    Cloud::of([
        x86,
        Node { platform: Arc::new(arm), ..node("arm") },
        full,
        Node { platform: Arc::new(bare), ..node("bare") },
    ])
}

#[test]
fn operators_follow_nova() {
    for (value, text, met) in [
        ("a b", "a b", Some(true)),
        ("a", " a", Some(false)),
        ("", "", Some(true)),
        ("5", "= 4", Some(true)),
        ("3", "= 4", Some(false)),
        ("4.0", "== 4 ignored", Some(true)),
        ("4", "!= 4e0", Some(false)),
        ("4", "<= 4", Some(true)),
        ("4", ">=4", Some(false)),
        ("nan", "!= nan", Some(true)),
        ("4", "s== 4.0", Some(false)),
        ("4", "s!= 4.0", Some(true)),
        ("10", "s< 9", Some(true)),
        ("9", "s<= 9", Some(true)),
        ("9", "s> 9", Some(false)),
        ("9", "s>= 10", Some(true)),
        ("avx2", "<in> avx sse", Some(true)),
        ("avx2", "<all-in> avx sse", Some(false)),
        ("sse avx2", "<all-in> avx sse", Some(true)),
        ("b", "<or> a <or> b <or>", Some(true)),
        ("b", "<or> a b c", Some(false)),
        ("x", "<all-in>", Some(false)),
        ("x", ">=", Some(false)),
        ("x", "<or>", None),
        ("x", ">= 1", None),
        ("1", ">= x", None),
    ] {
        assert_eq!(Requirement::parse("key", text).is_met_by(value).ok(), met, "{value:?} against {text:?}");
    }
}

#[test]
fn capabilities_come_from_attributes_then_stats() {
    let trial = Trial::new("ComputeCapabilitiesFilter", mixed_cloud());
    for (key, value, passing) in [
        ("capabilities:cpu_info:arch", "x86_64", "x86 full"),
        ("capabilities:cpu_info:features", "<all-in> aes 'avx2'", "x86 full"),
        ("capabilities:cpu_info:features", "['sve']", "arm"),
        ("capabilities:cpu_info:smt", "True", "arm"),
        ("capabilities:cpu_info:arch:deeper", "s!= x", ""),
        ("capabilities:cpu_info", "<in> \"sve\"],", "arm"),
        ("capabilities:hypervisor_version", ">= 7000000", "x86 full"),
        ("free_ram_mb", ">= 1024", "x86 arm bare"),
        ("capabilities:ram_allocation_ratio", "1.0", "x86 arm full bare"),
        ("capabilities:host", "<or> arm <or> bare", "arm bare"),
        ("capabilities:ssd", "true", "x86"),
        ("capabilities:stats:ssd", "true", "x86"),
        ("capabilities:rack:row", "7", "x86"),
        ("ssd", "false", "arm full bare"),
        ("other:ssd", "false", "x86 arm full bare"),
        ("hw:maxphysaddr_bits", "42", "x86 full"),
    ] {
        assert_eq!(trial.passing(&with_specs(&[(key, value)])), passing, "{key} {value}");
    }
    assert!(!trial.why_not(&with_specs(&[("free_ram_mb", ">= 1024")]), "full").permanent);
    let before_it_counted = Trial::new("ComputeCapabilitiesFilter", mixed_cloud().release(28));
    assert_eq!(before_it_counted.passing(&with_specs(&[("hw:maxphysaddr_bits", "42")])), "x86 arm full bare");
}

#[test]
fn a_fault_names_the_spec_and_nothing_of_the_host() {
    let error =
        Trial::new("ComputeCapabilitiesFilter", mixed_cloud()).run(&with_specs(&[("host", ">= 1")])).unwrap_err();
    assert_eq!(error, "The flavor's extra spec \"host\" compares a number with a host's value that is not one.");
}

#[test]
fn an_image_needs_a_hypervisor_that_can_run_it() {
    let mut trial = Trial::new("ImagePropertiesFilter", mixed_cloud());
    for (properties, passing) in [
        (json!({}), "x86 arm full bare"),
        (json!({"hw_architecture": "AMD64"}), "x86 full"),
        (json!({"hw_architecture": "x86_64", "img_hv_type": "qemu"}), ""),
        (json!({"hw_vm_mode": "hvm", "hw_maxphysaddr_bits": 46}), "x86 full"),
        (json!({"img_hv_requested_version": ">99"}), "x86 arm full bare"),
    ] {
        assert_eq!(trial.passing(&with_image(properties.clone())), passing, "{properties}");
    }
    for (versions, passing) in [
        (">= 6.2, <8", Some("arm")),
        ("==8.2", Some("x86 full")),
        ("!=6.2.1.0", Some("x86 full")),
        (">6.10", Some("x86 full")),
        (">8.2rc1", Some("x86 full")),
        (">=8.2.post1", Some("")),
        ("8.2", None),
        (">99, =>1", None),
        (">=x", None),
    ] {
        let outcome = trial.run(&with_image(json!({"hw_vm_mode": "hvm", "img_hv_requested_version": versions})));
        assert_eq!(outcome.as_deref().ok(), passing, "{versions}");
    }
    trial.options.default_architecture = Some("aarch64".into());
    assert_eq!(trial.passing(&request()), "arm");
    assert_eq!(trial.passing(&with_image(json!({"hw_architecture": "x86_64"}))), "x86 full");
}
