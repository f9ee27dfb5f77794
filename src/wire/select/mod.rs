//! The `select_destinations` call, in every form since RPC version 4.0.

mod args;
mod group;
mod legacy;
mod legacy_image;
mod reply;
mod spec;
#[cfg(test)]
mod tests;

use foldhash::HashSet;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

pub use self::args::{alternatives, to_args};
use self::spec::Spec;
use super::object::Primitive;
use super::read;
use crate::model::lenient::or_default;
use crate::model::{Caller, Fault, MAX_INSTANCES, Request, Selection};

const METHOD: &str = "select_destinations";

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub request: Request,
    /// Callers before 4.5 get plain dictionaries.
    return_objects: bool,
}

/// Nova goes by which arguments are present, not by the version of the call.
#[derive(Deserialize)]
#[serde(expecting = "named arguments")]
struct Args<'a> {
    spec_obj: Option<Primitive<Spec>>,
    #[serde(borrow)]
    request_spec: Option<&'a RawValue>,
    #[serde(borrow)]
    filter_properties: Option<&'a RawValue>,
    instance_uuids: Option<Vec<Uuid>>,
    #[serde(default, deserialize_with = "or_default")]
    return_objects: bool,
    #[serde(default, deserialize_with = "or_default")]
    return_alternates: bool,
}

impl Call {
    pub fn parse(args: &RawValue, caller: &Caller) -> Result<Self, Fault> {
        let args: Args = read::parse(METHOD, args.get())?;
        let spec = match (args.spec_obj, args.request_spec, args.filter_properties) {
            (Some(spec), _, _) => spec.data,
            (None, Some(request_spec), Some(filter_properties)) => legacy::spec(request_spec, filter_properties)?,
            _ => return Err(read::malformed(METHOD, "it needs spec_obj, or request_spec and filter_properties")),
        };
        let mut request = spec.into_request()?.within_limits()?;
        request.instance_uuids = args.instance_uuids;
        request.wants_alternates = args.return_objects && args.return_alternates;
        if request.user_id.is_empty() {
            request.user_id = caller.user_id.clone().unwrap_or_default();
        }
        check_instances(&request)?;
        Ok(Self { request, return_objects: args.return_objects })
    }

    /// The call's result, given each instance's host followed by its alternates.
    pub fn reply(&self, selections: &[Vec<Selection>]) -> Value {
        if self.return_objects {
            selections.iter().map(|hosts| hosts.iter().map(reply::object).collect::<Value>()).collect()
        } else {
            selections.iter().filter_map(|hosts| hosts.first()).map(reply::dictionary).collect()
        }
    }
}

fn check_instances(request: &Request) -> Result<(), Fault> {
    let count = request.count();
    if !(1..=MAX_INSTANCES).contains(&count) {
        return Err(Fault::invalid(format!("A call may ask for 1 to {MAX_INSTANCES} instances, not {count}.")));
    }
    let mut seen = HashSet::default();
    if let Some(repeated) = request.instance_uuids.iter().flatten().find(|&uuid| !seen.insert(uuid)) {
        return Err(Fault::invalid(format!("Instance {repeated} is listed twice in instance_uuids.")));
    }
    if request.claimants().is_some() && (request.project_id.is_empty() || request.user_id.is_empty()) {
        return Err(Fault::invalid("Resources cannot be claimed without a project_id and a user_id."));
    }
    Ok(())
}

/// Reads the `spec` column of the API database's `request_specs` table. Its count is that of the instances
/// that were created together.
///
/// Nova does not save what holds for one operation only: the destination, hosts to ignore, networks, request groups,
/// and a server group's members and hosts. Where an old row has them they are stale, and are left out here too.
pub fn stored_request(spec_json: &str) -> Result<Request, Fault> {
    read::parse::<Primitive<Spec>>("stored request", spec_json)?.data.into_lasting().into_request()
}
