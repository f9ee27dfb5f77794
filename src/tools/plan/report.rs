//! A plan as it is shown. JSON output has it, so the field names are a format.

use std::collections::BTreeMap;

use serde::Serialize;
use uuid::Uuid;

use super::layout::{Id, Layout};
use crate::fleet::NodeIndex;
use crate::model::{Instance, Method, Name, Size};

#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// In an order that works.
    pub moves: Vec<Move>,
    /// For a drain, the instances that cannot leave.
    pub stuck: Vec<Stuck>,
    /// The resource class that `deviation` and `fullest` are about.
    pub class: String,
    pub before: Summary,
    pub after: Summary,
    /// Those that a move touches.
    pub hosts: Vec<HostChange>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Move {
    pub instance: Uuid,
    pub name: Option<Name>,
    pub vcpus: i64,
    pub memory: Size,
    pub from: Name,
    pub to: Name,
    pub method: Method,
    #[serde(skip)]
    pub group: Option<Uuid>,
}

#[derive(Debug, Serialize)]
pub struct Stuck {
    pub instance: Uuid,
    pub name: Option<Name>,
    pub host: Name,
    pub why: String,
    /// Any one of these would let it go.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub hosts_in_use: usize,
    /// Of the shares that the hosts in service have allocated: the standard deviation, and the highest.
    pub deviation: f64,
    pub fullest: f64,
    /// Among the groups of the instances that were read.
    pub broken_groups: Vec<Name>,
}

#[derive(Debug, Serialize)]
pub struct HostChange {
    pub host: Name,
    pub before: Load,
    pub after: Load,
}

#[derive(Debug, Serialize)]
pub struct Load {
    pub instances: usize,
    /// Shares of the capacity, from 0 to 1.
    pub memory: f64,
    pub vcpu: f64,
}

pub fn title(instance: &Instance) -> String {
    instance.name.as_ref().map_or_else(|| instance.uuid.to_string(), |name| format!("{} ({name})", instance.uuid))
}

impl Move {
    pub(super) fn all(layout: &Layout) -> Vec<Self> {
        let host = |id| layout.fleet.host(id).node.host.clone();
        let steps = layout.steps.iter().map(|step| (step, &layout.instances[step.mover.id]));
        let moves = steps.map(|(step, Instance { uuid, name, request, group, .. })| Self {
            instance: *uuid,
            name: name.clone(),
            vcpus: request.flavor.vcpus,
            memory: Size::from_mib(request.flavor.memory_mb),
            from: host(step.from),
            to: host(step.to),
            method: step.mover.method,
            group: *group,
        });
        moves.collect()
    }
}

impl Stuck {
    pub(super) fn new(layout: &Layout, id: Id, why: String) -> Self {
        let (instance, host) = (&layout.instances[id], layout.fleet.host(layout.at[id]).node.host.clone());
        Self { instance: instance.uuid, name: instance.name.clone(), host, why, remedies: Vec::new() }
    }
}

/// The figures of a layout at one moment.
pub(super) struct Figures {
    summary: Summary,
    loads: Vec<Load>,
}

impl Figures {
    pub fn of(layout: &Layout, class: &str) -> Self {
        let share = |host, class| {
            Some(layout.usage(host, class)).filter(|it| it.1 > 0).map(|(used, all)| used as f64 / all as f64)
        };
        let shares: Vec<f64> = layout.open.ones().filter_map(|host| share(host as NodeIndex, class)).collect();
        let mean = |figures: &mut dyn Iterator<Item = f64>| figures.sum::<f64>() / shares.len().max(1) as f64;
        let middle = mean(&mut shares.iter().copied());
        let summary = Summary {
            hosts_in_use: layout.hosts_in_use(),
            deviation: mean(&mut shares.iter().map(|share| (share - middle).powi(2))).sqrt().abs(),
            fullest: shares.iter().copied().fold(0.0, f64::max),
            broken_groups: layout.groups.broken(layout),
        };
        let load = |host| Load {
            instances: layout.fleet.host(host).instances.uuids.len(),
            memory: share(host, "MEMORY_MB").unwrap_or(0.0),
            vcpu: share(host, "VCPU").unwrap_or(0.0),
        };
        Self { summary, loads: (0..layout.on.len() as NodeIndex).map(load).collect() }
    }

    /// The plan that has led from these figures to the layout as it is now.
    pub fn into_plan(self, layout: &Layout, class: &str) -> Plan {
        let after = Self::of(layout, class);
        let mut touched = vec![false; layout.on.len()];
        layout.steps.iter().flat_map(|step| [step.from, step.to]).for_each(|host| touched[host as usize] = true);
        let loads = self.loads.into_iter().zip(after.loads).zip(0..).filter(|(_, host)| touched[*host as usize]);
        let change = |((before, after), id): ((Load, Load), NodeIndex)| {
            (layout.name_rank[id as usize], HostChange { host: layout.fleet.host(id).node.host.clone(), before, after })
        };
        let hosts = BTreeMap::from_iter(loads.map(change)).into_values().collect();
        Plan {
            moves: Move::all(layout),
            class: class.into(),
            before: self.summary,
            after: after.summary,
            hosts,
            ..Plan::default()
        }
    }
}
