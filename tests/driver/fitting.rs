//! NUMA and PCI fitting on Nova's own formats, for comparison with Nova's functions.

use std::collections::BTreeMap;
use std::error::Error;
use std::hint::black_box;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::numa::{self, PciAsk, constraints};
use crate::engine::pci;
use crate::model::numa::{GuestNuma, NumaLimits};
use crate::model::pci::PciRequest;
use crate::model::{Fault, Flavor, Image, Mappings};
use crate::wire::numa::{InstanceNumaTopology, Networks, host_numa, limits_primitive};
use crate::wire::object::Primitive;
use crate::wire::pci::{InstancePciRequests, pci_pools};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Case {
    Place(Placing),
    Constraints(Sizing),
}

/// An instance and a host.
#[derive(Deserialize)]
struct Placing {
    numa_column: String,
    pci_column: String,
    guest: Option<Primitive<InstanceNumaTopology>>,
    /// The CPU and RAM allocation ratios.
    ratios: Option<(f64, f64)>,
    networks: Option<Primitive<Networks>>,
    pci_requests: Primitive<InstancePciRequests>,
    mappings: Option<Mappings>,
    pack: bool,
    /// How many more times to reach the verdict, for a caller that is timing it.
    #[serde(default)]
    repeats: u32,
}

/// A flavor and an image.
#[derive(Deserialize)]
struct Sizing {
    vcpus: i64,
    memory_mb: i64,
    extra_specs: IndexMap<String, String>,
    image_properties: BTreeMap<String, Value>,
}

/// Answers one case, given as JSON.
pub fn answer(case: &str) -> Result<Value, Box<dyn Error>> {
    match serde_json::from_str(case)? {
        Case::Place(case) => place(case),
        Case::Constraints(case) => Ok(size(case)),
    }
}

/// Fits the instance and, if it fits, counts it against the host.
fn place(case: Placing) -> Result<Value, Box<dyn Error>> {
    let mut host = host_numa(&case.numa_column)?.ok_or("the host has no NUMA topology")?;
    let mut pools = pci_pools(&case.pci_column)?;
    let requests: Vec<PciRequest> = case.pci_requests.data.into();
    let mappings = case.mappings.as_ref();
    let limits = case.ratios.map(|(cpu_allocation_ratio, ram_allocation_ratio)| NumaLimits {
        cpu_allocation_ratio,
        ram_allocation_ratio,
        network_metadata: case.networks.map(|networks| networks.data.into()),
    });
    let mut answer = json!({
        "limits": limits.as_ref().map(limits_primitive),
        "supports_pci": pci::supports(&pools, &requests, mappings).is_ok(),
    });

    let mut fitted: Option<GuestNuma> = None;
    if let Some(guest) = case.guest.and_then(|guest| guest.data.into_model()) {
        let ask = Some(PciAsk { pools: &pools, requests: &requests, mappings });
        let fits = || numa::fits(black_box(&host), &guest, limits.as_ref(), ask, case.pack);
        for _ in 0..case.repeats {
            black_box(fits().is_ok());
        }
        answer["misfit"] = json!(fits().err().map(|misfit| format!("{misfit:?}")));
        fitted = numa::fit(&host, &guest, limits.as_ref(), ask, case.pack).ok();
        answer["fitted"] = json!(fitted);
        let Some(fitted) = &fitted else { return Ok(answer) };
        numa::consume(&mut host, fitted);
    }
    let drawn = pci::consume(&mut pools, &requests, mappings, fitted.as_ref().map(|guest| (&host, guest)));
    answer["host"] = json!(host);
    answer["pools"] = json!(drawn.ok().map(|()| pools));
    Ok(answer)
}

fn size(case: Sizing) -> Value {
    let Sizing { vcpus, memory_mb, extra_specs, image_properties } = case;
    let flavor = Flavor { vcpus, memory_mb, extra_specs, ..Flavor::default() };
    let image = Image { properties: image_properties, ..Image::default() };
    json!({
        "topology": outcome(constraints::guest_numa(&flavor, &image)),
        "pci_policy": outcome(constraints::pci_numa_policy(&flavor, &image)),
    })
}

fn outcome(result: Result<impl serde::Serialize, Fault>) -> Value {
    match result {
        Ok(value) => json!({"value": value}),
        Err(Fault::Nova { class, message }) => {
            json!({"error": class.trim_start_matches("nova.exception."), "message": message})
        }
        Err(other) => json!({"error": other.to_string()}),
    }
}
