//! A plugin as a filter.

use std::cell::RefCell;

use foldhash::HashMap;

use super::{Filter, FilterFlags, FilterRule, Preparation, Rerun, ready};
use crate::engine::RuleContext;
use crate::engine::plugins::{Conversation, Plugin, Question};
use crate::fleet::NodeIndex;
use crate::model::{Cause, Fault, Mappings, Name, Reason};

impl FilterRule for Plugin {
    fn name(&self) -> &Name {
        &self.name
    }

    /// The class itself says whether it has a say in a rebuild, or on a later instance.
    fn flags(&self) -> FilterFlags {
        FilterFlags { rerun: Rerun::OnAllHosts, on_rebuild: true, essential: false }
    }

    fn prepare<'a>(&'a self, _: RuleContext<'a>) -> Preparation<'a> {
        ready(PluginFilter { plugin: self, verdicts: RefCell::default() })
    }
}

/// A plugin judges hosts together, so it is not asked about one alone. This remembers what it has said of each.
pub struct PluginFilter<'a> {
    plugin: &'a Plugin,
    verdicts: RefCell<HashMap<NodeIndex, bool>>,
}

impl PluginFilter<'_> {
    pub fn ask(&self, conversation: &dyn Conversation, question: &Question) -> Result<Vec<NodeIndex>, Fault> {
        let passed = conversation.filter(self.plugin, question)?;
        self.verdicts.borrow_mut().extend(question.hosts.iter().map(|&id| (id, passed.binary_search(&id).is_ok())));
        Ok(passed)
    }

    pub fn has_judged(&self, id: NodeIndex) -> bool {
        self.verdicts.borrow().contains_key(&id)
    }
}

impl Filter for PluginFilter<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.verdicts.borrow().get(&id) == Some(&true))
    }

    /// A class gives no reason, so it is not known to be a lasting one.
    fn why_not(&self, _: NodeIndex) -> Reason {
        Reason::for_now(Cause::Custom(format!("rejected by {}", self.plugin.name).into()))
    }

    fn as_plugin(&self) -> Option<&PluginFilter<'_>> {
        Some(self)
    }
}
