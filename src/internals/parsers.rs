//! Each of our parsers as a function of bytes, for `fuzz/`. None may panic; each returns whether it took its input.

use std::sync::Arc;
use std::time::Instant;

use lapin::BasicProperties;
use serde_json::json;
use serde_json::value::RawValue;

use crate::config::oslo::Conf;
use crate::config::worker::{WorkerOptions, scheduler_settings};
use crate::database::url::{Address, fill_template};
use crate::engine::{self, GroupView, Policy, RuleContext, filters};
use crate::fleet::Fleet;
use crate::model::{Caller, Cast, FleetUpdate, Name, Node, Platform, Request, Timestamp};
use crate::rpc::{self, Body, BrokerOptions, TransportUrl};
use crate::wire::notification::{Phase, Scheduling};
use crate::wire::select::Call;
use crate::{config, standalone, wire};

const LARGEST_INPUT: usize = 1 << 20;
const CASTS: [&str; 5] =
    ["update_instance_info", "delete_instance_info", "sync_instance_info", "update_aggregates", "delete_aggregate"];

/// A message's body, as it comes from the broker.
pub fn envelope(input: &[u8]) -> bool {
    match rpc::decode(input, &BasicProperties::default(), LARGEST_INPUT).map(|message| message.body) {
        Ok(Body::Oslo { .. }) => true,
        Ok(Body::Plain(body)) => wire::plain::Parsed::parse(body.get()).is_ok(),
        Err(_) => false,
    }
}

/// Nova's objects: a call's or a cast's arguments, or a database column.
pub fn objects(input: &[u8]) -> bool {
    let Ok(json) = serde_json::from_slice::<&RawValue>(input) else { return false };
    let call = Call::parse(json, &Caller::default()).map(|call| {
        let scheduling = Scheduling::new(json, &call.request);
        (scheduling.legacy(Phase::Start, "host"), scheduling.versioned(Phase::Start, "host", 34))
    });
    let casts = CASTS.iter().filter(|method| Cast::parse(method, json).is_ok()).count();
    let columns = [
        wire::select::stored_request(json.get()).is_ok(),
        wire::numa::host_numa(json.get()).is_ok(),
        wire::pci::pci_pools(json.get()).is_ok(),
    ];
    call.is_ok() || casts > 0 || columns.contains(&true)
}

/// A nova.conf, and the options in it that name no file to read.
pub fn ini(input: &[u8]) -> bool {
    let Ok(conf) = Conf::parse(&String::from_utf8_lossy(input)) else { return false };
    config::policy::read(&conf).is_ok()
        & scheduler_settings(&conf).is_ok()
        & WorkerOptions::from_conf(&conf).is_ok()
        & BrokerOptions::from_conf(&conf).is_ok()
}

pub fn transport_url(input: &[u8]) -> bool {
    TransportUrl::parse(&String::from_utf8_lossy(input)).is_ok()
}

/// A URL, and after a line break a cell's template to fill from it.
pub fn database_url(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (base, template) = text.split_once('\n').unwrap_or((&text, &text));
    // A URL with such an option would have us read whatever file it names.
    let reads_a_file =
        |url: &str| percent_encoding::percent_decode_str(url).decode_utf8_lossy().contains("read_default");
    let parse = |url: &str| !reads_a_file(url) && Address::parse(url, "").is_ok();
    parse(base) & parse(&fill_template(template, base))
}

/// The hint `query`, compiled and run on a host.
pub fn json_filter(input: &[u8]) -> bool {
    let platform = Platform { cpu_info: json!({"arch": "x86_64", "features": ["aes"]}), ..Platform::default() };
    let stats = vec![(Name::from("num_instances"), Name::from("3"))];
    let node = Node { host: "a".into(), free_ram_mb: 1024, platform: Arc::new(platform), stats, ..Node::default() };
    let mut fleet = Fleet::new(Arc::new(|node, claim| engine::occupy(node, claim, false)));
    fleet.apply(FleetUpdate { nodes: vec![(node.uuid, Some(node))], ..FleetUpdate::default() }, Instant::now());

    let hints = [("query".to_owned(), vec![String::from_utf8_lossy(input).into_owned()])].into();
    let (request, group) = (Request { hints, ..Request::default() }, GroupView::default());
    let policy = Policy { filters: filters::named("JsonFilter").into_iter().collect(), ..Policy::default() };
    let context = RuleContext {
        fleet: &fleet,
        request: &request,
        instance: None,
        group: &group,
        now: Timestamp::default(),
        shared: policy.shared_options(),
    };
    filters::prepare(context, &policy.filters)
        .is_ok_and(|all| all.iter().all(|one| one.filter.retain(&mut vec![0]).is_ok()))
}

pub fn cloud_file(input: &[u8]) -> bool {
    standalone::file::CloudFile::read(input).and_then(standalone::expand).is_ok()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    type Parser = fn(&[u8]) -> bool;

    const PARSERS: [(&str, Parser); 7] = [
        ("envelope", envelope),
        ("objects", objects),
        ("ini", ini),
        ("transport_url", transport_url),
        ("database_url", database_url),
        ("json_filter", json_filter),
        ("cloud_file", cloud_file),
    ];

    /// A fuzzer that starts from input that is refused gets nowhere.
    #[test]
    fn every_seed_is_accepted_and_no_damage_to_it_causes_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (name, parse) in PARSERS {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                let seed = std::fs::read(&path).unwrap();
                assert!(parse(&seed), "{}", path.display());
                let damaged = |_| {
                    let (mut bytes, at) = (seed.clone(), rng.usize(..seed.len()));
                    let cut = at..(at + rng.usize(..4)).min(seed.len());
                    bytes.splice(cut, [if rng.bool() { rng.u8(..) } else { seed[rng.usize(..seed.len())] }]);
                    bytes
                };
                assert!((0..300).map(damaged).filter(|bytes| !parse(bytes)).count() > 0, "{}", path.display());
            }
        }
    }
}
