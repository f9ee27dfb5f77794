//! How a guest's vCPUs and memory are shared among its cells.

use serde::de::DeserializeOwned;

use super::cpus::all_cpus;
use super::spec;
use crate::model::numa::{CpuSet, MAX_CELLS};
use crate::model::{Fault, Flavor, Image, python};

/// One cell's vCPUs and megabytes.
type Share = (CpuSet, u64);

/// `hw:numa_nodes` or `hw_numa_nodes`.
pub(super) fn cell_count(flavor: &Flavor, image: &Image) -> Result<Option<usize>, Fault> {
    let by_image = image.properties.get("hw_numa_nodes").filter(|count| !count.is_null());
    let text = match (spec(flavor, "hw:numa_nodes"), by_image) {
        (Some(_), Some(count)) if count != 0 => return Err(image_overrides("hw_numa_nodes")),
        (Some(text), _) => text.to_owned(),
        (None, Some(count)) => count.to_string(),
        (None, None) => return Ok(None),
    };
    match text.parse::<usize>().ok().filter(|&count| count > 0 && count.to_string() == text) {
        Some(count @ ..=MAX_CELLS) => Ok(Some(count)),
        Some(count) => Err(Fault::invalid(format!("A guest may have up to {MAX_CELLS} NUMA nodes, not {count}"))),
        None => Err(Fault::nova(
            "InvalidNUMANodesNumber",
            format!("The property 'numa_nodes' cannot be '{text}'. It must be a number greater than 0"),
        )),
    }
}

pub(super) fn shares(flavor: &Flavor, image: &Image, count: usize) -> Result<Vec<Share>, Fault> {
    let cpus = per_cell(flavor, image, "numa_cpus", str::parse)?;
    let memory = per_cell(flavor, image, "numa_mem", |text| {
        let megabytes = python::int(text).and_then(|number| u64::try_from(number).ok());
        megabytes.ok_or_else(|| format!("hw:numa_mem must be a number of megabytes, not {text:?}"))
    })?;
    match (cpus, memory) {
        (None, None) => equal_shares(flavor, count),
        (Some(cpus), Some(memory)) if cpus.len() == count && memory.len() == count => {
            let shares: Vec<Share> = cpus.into_iter().zip(memory).collect();
            check_cpus(flavor, &shares)?;
            check_memory(flavor, &shares)?;
            Ok(shares)
        }
        _ => Err(Fault::nova(
            "ImageNUMATopologyIncomplete",
            "CPU and memory allocation must be provided for all NUMA nodes",
        )),
    }
}

/// The flavor's `hw:<key>.0`, `hw:<key>.1` and so on, or the image's list `hw_<key>`.
fn per_cell<T: DeserializeOwned>(
    flavor: &Flavor,
    image: &Image,
    key: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<Vec<T>>, Fault> {
    let texts = (0..=MAX_CELLS).map_while(|cell| flavor.extra_specs.get(&format!("hw:{key}.{cell}")));
    let by_flavor = texts.map(|text| parse(text)).collect::<Result<Vec<T>, _>>().map_err(Fault::invalid)?;
    let name = format!("hw_{key}");
    match image.properties.get(&name).filter(|list| !list.is_null()) {
        None => Ok(Some(by_flavor).filter(|list| !list.is_empty())),
        Some(_) if !by_flavor.is_empty() => Err(image_overrides(&name)),
        Some(list) => serde::Deserialize::deserialize(list)
            .map_err(|error| Fault::invalid(format!("Image property '{name}' is invalid: {error}"))),
    }
}

fn image_overrides(name: &str) -> Fault {
    let message =
        format!("Image property '{name}' is not permitted to override NUMA configuration set against the flavor");
    Fault::nova("ImageNUMATopologyForbidden", message)
}

fn equal_shares(flavor: &Flavor, count: usize) -> Result<Vec<Share>, Fault> {
    let all = all_cpus(flavor)?;
    let memory_mb = u64::try_from(flavor.memory_mb).map_err(|_| Fault::invalid("The flavor's memory is negative"))?;
    if !all.len().is_multiple_of(count) || !memory_mb.is_multiple_of(count as u64) {
        return Err(Fault::nova(
            "ImageNUMATopologyAsymmetric",
            "Instance CPUs and/or memory cannot be evenly distributed across instance NUMA nodes. Explicit assignment \
             of CPUs and memory to nodes is required",
        ));
    }
    let mut cpus = all.iter();
    Ok((0..count).map(|_| (cpus.by_ref().take(all.len() / count).collect(), memory_mb / count as u64)).collect())
}

fn check_cpus(flavor: &Flavor, shares: &[Share]) -> Result<(), Fault> {
    let (all, mut assigned) = (all_cpus(flavor)?, CpuSet::default());
    for cpu in shares.iter().flat_map(|(cpus, _)| cpus.iter()) {
        if !all.contains(cpu) {
            let message = format!("CPU number {cpu} is larger than max {}", flavor.vcpus - 1);
            return Err(Fault::nova("ImageNUMATopologyCPUOutOfRange", message));
        }
        if assigned.contains(cpu) {
            let message = format!("CPU number {cpu} is assigned to two nodes");
            return Err(Fault::nova("ImageNUMATopologyCPUDuplicates", message));
        }
        assigned.insert(cpu);
    }
    let unassigned = all.difference(&assigned);
    if !unassigned.is_empty() {
        let message = format!("CPU number {unassigned:?} is not assigned to any node");
        return Err(Fault::nova("ImageNUMATopologyCPUsUnassigned", message));
    }
    Ok(())
}

fn check_memory(flavor: &Flavor, shares: &[Share]) -> Result<(), Fault> {
    let assigned: i128 = shares.iter().map(|&(_, memory_mb)| i128::from(memory_mb)).sum();
    if assigned != i128::from(flavor.memory_mb) {
        let message = format!("{assigned} MB of memory assigned, but expected {} MB", flavor.memory_mb);
        return Err(Fault::nova("ImageNUMATopologyMemoryOutOfRange", message));
    }
    Ok(())
}
