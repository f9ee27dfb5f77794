mod aggregates;
mod groups;
mod hardware;
mod hosts;
mod specs;
mod user_text;

use super::*;
use crate::engine::fixtures::*;
use crate::engine::{GroupView, Policy};
use crate::fleet::Fleet;
use crate::model::{Cause, Fault, Reason, Request};

/// One filter at work on a fleet.
struct Trial {
    fleet: Fleet,
    class: &'static FilterClass,
    options: FilterOptions,
    policy: Policy,
    group: GroupView,
}

impl Trial {
    fn new(filter: &str, cloud: Cloud) -> Self {
        let (class, options) = (class(filter).unwrap(), FilterOptions::default());
        Self { fleet: cloud.fleet(), class, options, policy: Policy::default(), group: GroupView::default() }
    }

    fn prepare<'a>(&'a self, request: &'a Request) -> Result<Option<Box<dyn Filter + 'a>>, Fault> {
        let context =
            RuleContext { shared: self.policy.shared_options(), ..context(&self.fleet, request, &self.group) };
        // The prepared filter borrows from its rule, which must therefore outlive this call.
        let rules = vec![self.class.build(self.options.clone().into())].leak();
        Ok(prepare(context, &*rules)?.pop().map(|prepared| prepared.filter))
    }

    /// The names of the nodes that pass, or the fault's message. Also checks that `retain` agrees with `passes`.
    fn run(&self, request: &Request) -> Result<String, String> {
        let mut ids = all_ids(&self.fleet);
        if let Some(filter) = self.prepare(request).map_err(|fault| fault.to_string())? {
            filter.retain(&mut ids).map_err(|fault| fault.to_string())?;
            for id in all_ids(&self.fleet) {
                assert_eq!(filter.passes(id, None), Ok(ids.contains(&id)));
                assert!(ids.contains(&id) || !filter.why_not(id).cause.to_string().is_empty());
            }
        }
        Ok(ids.iter().map(|&id| &*self.fleet.host(id).node.name).collect::<Vec<_>>().join(" "))
    }

    #[track_caller]
    fn passing(&self, request: &Request) -> String {
        self.run(request).unwrap()
    }

    fn why_not(&self, request: &Request, host: &str) -> Reason {
        self.prepare(request).unwrap().unwrap().why_not(self.fleet.id_of(uuid(host)).unwrap())
    }
}

#[test]
fn a_plain_request_needs_only_one_of_the_default_filters() {
    let (fleet, request, group, policy) =
        (Cloud::named(&["a"]).fleet(), request(), GroupView::default(), Policy::default());
    let prepared = prepare(context(&fleet, &request, &group), &policy.filters).unwrap();
    assert_eq!(
        prepared.iter().map(|one| (&**one.name, one.rerun)).collect::<Vec<_>>(),
        [("ComputeFilter", Rerun::Never)]
    );
}

#[test]
fn a_rebuild_runs_only_the_filters_that_judge_the_image_in_their_configured_order() {
    let mut request = with_image(serde_json::json!({"hw_architecture": "x86_64"}));
    request.hints.insert("_nova_check_type".into(), vec!["rebuild".into()]);
    let mut options = FilterOptions::default();
    options.isolation.hosts.insert("a".into());
    let rules: Vec<_> = ALL.iter().rev().map(|class| class.build(options.clone().into())).collect();
    let (fleet, group) = (Cloud::named(&["a"]).fleet(), GroupView::default());
    let names: Vec<_> =
        prepare(context(&fleet, &request, &group), &rules).unwrap().iter().map(|one| &**one.name).collect();
    assert_eq!(names, ["IsolatedHostsFilter", "ImagePropertiesFilter", "AggregateImagePropertiesIsolation"]);
}

#[test]
fn all_hosts_filter_passes_all() {
    assert_eq!(Trial::new("AllHostsFilter", Cloud::named(&["a", "b"])).passing(&request()), "a b");
}
