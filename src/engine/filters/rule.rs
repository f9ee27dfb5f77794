//! What the engine asks of a filter, whether it is built in or not.

use std::fmt::Debug;
use std::sync::Arc;

use super::plugin::PluginFilter;
use crate::engine::RuleContext;
use crate::fleet::NodeIndex;
use crate::model::numa::NumaLimits;
use crate::model::{Fault, GroupRule, Mappings, Name, Reason};

/// An enabled filter with its options. It lives as long as the policy, and keeps nothing about a request.
pub trait FilterRule: Debug + Send + Sync {
    /// The name of its step in reports.
    fn name(&self) -> &Name;

    fn flags(&self) -> FilterFlags;

    /// Whether it carries out this policy of a server group. Races between members are looked for only then.
    fn enforces(&self, _rule: GroupRule) -> bool {
        false
    }

    /// Whether it only reports the hosts that it would remove.
    fn only_audits(&self) -> bool {
        false
    }

    /// Whether it may read a hint that no built-in filter does.
    fn may_read_hint(&self, _hint: &str) -> bool {
        false
    }

    fn how_to_disable(&self) -> String {
        format!("take {} out of enabled_filters", self.name())
    }

    /// Does all that does not depend on the host. It is called for each instance that the filter runs for.
    fn prepare<'a>(&'a self, context: RuleContext<'a>) -> Preparation<'a>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterFlags {
    pub rerun: Rerun,
    /// Nova's `RUN_ON_REBUILD`: for filters that judge the image, which is all that a rebuild changes.
    pub on_rebuild: bool,
    /// Without this filter, nova-compute would refuse the instance. So `explain` never advises disabling it.
    pub essential: bool,
}

/// Where a filter must run again for the next instance of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rerun {
    /// Nova's `run_filter_once_per_request`. The filter is prepared for the first instance only, so it can neither
    /// read mappings nor give limits.
    Never,
    /// A host's verdict can change only when that host is given an instance.
    OnChosenHost,
    OnAllHosts,
}

/// `None` if the filter can reject no host for this request. An error refuses the request outright.
pub type Preparation<'a> = Result<Option<Box<dyn Filter + 'a>>, Fault>;

pub fn ready<'a>(filter: impl Filter + 'a) -> Preparation<'a> {
    Ok(Some(Box::new(filter)))
}

/// A [`FilterRule`], prepared for one instance of one request.
pub trait Filter {
    /// `mappings` are those of the allocation candidate in question, and matter only if [`Self::reads_mappings`].
    fn passes(&self, id: NodeIndex, mappings: Option<&Mappings>) -> Result<bool, Fault>;

    /// Keeps the hosts that pass without regard to any candidate, in order. After a fault, `hosts` means nothing.
    fn retain(&self, hosts: &mut Vec<NodeIndex>) -> Result<(), Fault> {
        let ids = hosts.as_mut_slice();
        let mut kept = 0;
        for index in 0..ids.len() {
            // No branch on the verdict, which a processor cannot predict.
            let id = ids[index];
            ids[kept] = id;
            kept += usize::from(self.passes(id, None)?);
        }
        hosts.truncate(kept);
        Ok(())
    }

    /// Only for a host that did not pass.
    fn why_not(&self, id: NodeIndex) -> Reason;

    /// Whether it marks out the part of the cloud that a request is for, by aggregates or by names. The hosts that it
    /// removes then say little about why the request is refused.
    fn is_a_scope(&self) -> bool {
        false
    }

    /// Whether the verdict depends on which of a host's allocation candidates is used.
    fn reads_mappings(&self) -> bool {
        false
    }

    /// What the compute is to be told, for a host that passed.
    fn limits(&self, _id: NodeIndex) -> Option<NumaLimits> {
        None
    }

    fn as_plugin(&self) -> Option<&PluginFilter<'_>> {
        None
    }
}

pub struct Prepared<'a> {
    pub name: &'a Name,
    pub rerun: Rerun,
    pub filter: Box<dyn Filter + 'a>,
}

/// Those of the `rules` that have a say on this instance, in the same order.
pub fn prepare<'a>(
    context: RuleContext<'a>,
    rules: impl IntoIterator<Item = &'a Arc<dyn FilterRule>>,
) -> Result<Vec<Prepared<'a>>, Fault> {
    let is_rebuild = context.request.is_rebuild();
    let mut prepared = Vec::new();
    for rule in rules {
        let FilterFlags { rerun, on_rebuild, .. } = rule.flags();
        if (on_rebuild || !is_rebuild)
            && let Some(filter) = rule.prepare(context)?
        {
            prepared.push(Prepared { name: rule.name(), rerun, filter });
        }
    }
    Ok(prepared)
}
