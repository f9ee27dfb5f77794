//! Arrivals and departures, from a CSV file or from a cloud's own history.

use std::sync::Arc;

use foldhash::HashMap;

use super::sheet::Sheet;
use crate::backend::Backend;
use crate::catalog::{Catalog, Order, Sizes};
use crate::engine::query;
use crate::fleet::Fleet;
use crate::model::{Fault, Request, Resources, Size, Timestamp};
use crate::openstack::Cloud;
use crate::tools::plan::Progress;

const MOST_REQUESTS: usize = 10_000_000;

#[derive(Default)]
pub struct Trace {
    pub flavors: Vec<Demand>,
    /// In order of their start.
    pub arrivals: Vec<Arrival>,
    pub notes: Vec<String>,
}

pub struct Demand {
    pub request: Arc<Request>,
    pub amounts: Resources,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    /// A position in `flavors`.
    pub flavor: usize,
    /// In seconds.
    pub start: f64,
    pub end: Option<f64>,
}

impl Trace {
    pub fn read(sheet: &Sheet) -> Result<Self, String> {
        let (mut trace, mut known) = (Self::default(), HashMap::default());
        let is_spec = |written: &str| written.contains(':');
        let others = ["flavor", "cells", "start", "end"];
        trace.notes.extend(sheet.unused(|written, key| others.contains(&key) || is_spec(written)));
        for row in sheet.rows() {
            let row = row?;
            let (vcpus, memory_mb, disk_gb) =
                (row.required("vcpus")?, row.memory_mb("")?, row.whole("disk_gb")?.unwrap_or(0));
            let mut specs: Vec<_> =
                row.resources()?.iter().map(|(class, n)| (format!("resources:{class}"), n.to_string())).collect();
            if let Some(cells) = row.whole("cells")?.filter(|cells| *cells > 0) {
                // Nova counts a cell's memory strictly only for a guest that names a page size.
                specs.extend([("hw:numa_nodes".into(), cells.to_string()), ("hw:mem_page_size".into(), "any".into())]);
            }
            let given = sheet.columns().filter(|(written, _)| is_spec(written));
            specs.extend(given.filter_map(|(written, key)| Some((written.into(), row.text(key)?.into()))));
            let key = (row.text("flavor").map(String::from), vcpus, memory_mb, disk_gb, specs);
            let flavor = match known.get(&key) {
                Some(&flavor) => flavor,
                None => {
                    let (memory, disk) = (Size::from_mib(memory_mb.into()), Size::from_mib(i64::from(disk_gb) * 1024));
                    let sizes =
                        Sizes { vcpus, memory, disk, extra_specs: key.4.iter().cloned().collect(), ..Sizes::default() };
                    let request = request_for(key.0.as_deref().unwrap_or_default(), sizes, Catalog::default());
                    let flavor = request.and_then(|it| trace.add_flavor(it)).map_err(|fault| row.problem(fault))?;
                    *known.entry(key).or_insert(flavor)
                }
            };
            let (start, end) = (row.seconds("start")?, row.seconds("end")?);
            let start = start
                .or((!sheet.has("start") && end.is_none()).then_some(0.0))
                .ok_or_else(|| row.problem("start is missing"))?;
            if end.is_some_and(|end| end < start) {
                return Err(row.problem("it ends before it starts"));
            }
            if trace.arrivals.len() == MOST_REQUESTS {
                return Err(row.problem(format!("a trace may have {MOST_REQUESTS} requests at most")));
            }
            trace.arrivals.push(Arrival { flavor, start, end });
        }
        Ok(trace.sorted())
    }

    pub async fn of_cloud(backend: &Backend, fleet: &Fleet, progress: Progress<'_>) -> Result<Self, Fault> {
        if let Some(cloud) = backend.cloud() {
            return Self::of_nova(cloud, progress).await;
        }
        let mut instances = backend.census(fleet, None, &|_, _| {}).await?.instances;
        instances.sort_by_key(|it| (it.created, it.uuid));
        let (mut trace, mut known) = (Self::default(), HashMap::default());
        for instance in instances.iter().filter(|it| it.request.flavor.vcpus > 0) {
            let flavor = match known.get(&instance.request.flavor_key()) {
                Some(&flavor) => flavor,
                None => *known
                    .entry(instance.request.flavor_key())
                    .or_insert(trace.add_flavor(instance.request.of_flavor())?),
            };
            trace.arrivals.push(Arrival { flavor, start: instance.created.map_or(0.0, seconds), end: None });
        }
        trace.notes.push("A ledger or a snapshot has only the instances that still exist, so none leaves.".into());
        Ok(trace)
    }

    async fn of_nova(cloud: &Cloud, progress: Progress<'_>) -> Result<Self, Fault> {
        let lifetimes =
            cloud.lifetimes(|count| progress(&|| format!("reading the history: {count} instances"))).await?;
        let pci_aliases = crate::catalog::parse_aliases(cloud.pci_aliases()).unwrap_or_default();
        let (mut trace, mut known, mut left_out) = (Self::default(), HashMap::default(), 0);
        for lifetime in &lifetimes {
            let (flavor, boots_from_volume) = (&lifetime.flavor, lifetime.boots_from_volume);
            let number = known.entry((Arc::as_ptr(flavor), boots_from_volume)).or_insert_with(|| {
                let catalog = Catalog { pci_aliases: pci_aliases.clone(), ..Catalog::default() };
                let request = request_for(&flavor.name, (&**flavor).into(), catalog);
                request.and_then(|request| trace.add_flavor(Request { boots_from_volume, ..request }))
            });
            match number {
                Ok(flavor) => trace.arrivals.push(Arrival {
                    flavor: *flavor,
                    start: seconds(lifetime.start),
                    end: lifetime.end.map(seconds),
                }),
                Err(_) => left_out += 1,
            }
        }
        let why = known.into_values().filter_map(|number| Some(number.err()?.to_string())).min();
        trace.notes.extend(why.map(|why| format!("{left_out} instances are left out, such as because of this: {why}")));
        Ok(trace.sorted())
    }

    fn add_flavor(&mut self, request: Request) -> Result<usize, Fault> {
        let amounts = query::of_flavor(&request)?.amounts();
        self.flavors.push(Demand { request: Arc::new(request), amounts });
        Ok(self.flavors.len() - 1)
    }

    fn sorted(mut self) -> Self {
        self.arrivals.sort_by(|a, b| a.start.total_cmp(&b.start));
        self
    }

    /// By class, the most that is asked for at any one time.
    pub fn peak(&self) -> Resources {
        let ends = self.arrivals.iter().filter_map(|it| Some((it.end?, -1, it.flavor)));
        let mut events: Vec<_> = ends.chain(self.arrivals.iter().map(|it| (it.start, 1, it.flavor))).collect();
        events.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let (mut now, mut peak) = (Resources::new(), Resources::new());
        for (_, sign, flavor) in events {
            for (class, amount) in &self.flavors[flavor].amounts {
                let (now, peak) = (now.entry(class.clone()).or_default(), peak.entry(class.clone()).or_default());
                *now += sign * amount;
                *peak = (*now).max(*peak);
            }
        }
        peak
    }

    pub fn amount(&self, arrival: &Arrival, class: &str) -> i64 {
        self.flavors[arrival.flavor].amounts.get(class).copied().unwrap_or(0)
    }
}

impl Demand {
    /// Its name, or else its sizes.
    pub fn title(&self) -> String {
        let flavor = &self.request.flavor;
        let cells =
            self.request.numa.as_ref().filter(|it| it.cells.len() > 1).map(|it| format!(", {} cells", it.cells.len()));
        let others = self.amounts.iter().filter(|(class, _)| !matches!(&***class, "VCPU" | "MEMORY_MB"));
        let others: String =
            cells.into_iter().chain(others.map(|(class, amount)| format!(", {amount} {class}"))).collect();
        let sizes = format!("{} vCPU, {}{others}", flavor.vcpus, Size::from_mib(flavor.memory_mb));
        if flavor.name.is_empty() { sizes } else { format!("{} ({sizes})", flavor.name) }
    }
}

fn request_for(name: &str, sizes: Sizes, mut catalog: Catalog) -> Result<Request, Fault> {
    catalog.flavors.insert(name.into(), sizes);
    Ok(catalog.build_request(&Order { flavor: Some(name.into()), ..Order::default() }, false)?.of_flavor())
}

fn seconds(time: Timestamp) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}
