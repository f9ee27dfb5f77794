//! ComputeCapabilitiesFilter: the host's attributes and stats meet the flavor's `capabilities:` and unscoped specs.

use std::borrow::Cow;

use serde_json::Value;

use super::support::attributes::{self, Attribute, Subject};
use super::support::by_platform::ByPlatform;
use super::support::requirement::Requirement;
use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Mappings, Reason, python};

const ADDRESS_BITS: &str = "hw:maxphysaddr_bits";
const ADDRESS_BITS_PATH: &str = "cpu_info:maxphysaddr:bits";
const ADDRESS_BITS_SINCE: u32 = 29;

struct Capabilities<'a> {
    fleet: &'a Fleet,
    checks: Vec<Check<'a>>,
}

struct Check<'a> {
    root: &'a str,
    below: Vec<&'a str>,
    attribute: Option<Attribute>,
    /// A host passes an unscoped key that it knows nothing of, since the key may be meant for another filter.
    optional: bool,
    requirement: Requirement<'a>,
    memory: ByPlatform,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let specs = &context.request.flavor.extra_specs;
    let address_bits = specs.get(ADDRESS_BITS).filter(|_| context.fleet.versions().release >= ADDRESS_BITS_SINCE);
    let mut checks = Vec::new();
    for (key, text) in specs {
        match key.split_once(':') {
            None => checks.push(Check::new(key, false, Requirement::parse(key, text))),
            Some(("capabilities", ADDRESS_BITS_PATH)) if address_bits.is_some() => {}
            Some(("capabilities", path)) => checks.push(Check::new(path, true, Requirement::parse(key, text))),
            Some(_) => {}
        }
    }
    checks.extend(
        address_bits.map(|bits| Check::new(ADDRESS_BITS_PATH, true, Requirement::at_least(ADDRESS_BITS, bits))),
    );
    if checks.is_empty() { Ok(None) } else { ready(Capabilities { fleet: context.fleet, checks }) }
}

impl<'a> Check<'a> {
    fn new(path: &'a str, scoped: bool, requirement: Requirement<'a>) -> Self {
        let mut steps = path.split(':');
        let root = steps.next().unwrap_or_default();
        let attribute = Attribute::named(root);
        let optional = !scoped && attribute.is_none();
        Self { root, below: steps.collect(), attribute, optional, requirement, memory: ByPlatform::default() }
    }

    fn passes(&self, subject: Subject) -> Result<bool, Fault> {
        let judge = || self.capability(subject).map_or(Ok(self.optional), |text| self.requirement.is_met_by(&text));
        match self.attribute {
            Some(Attribute::PerPlatform(_)) => self.memory.verdict(&subject.node.platform, judge),
            _ => judge(),
        }
    }

    fn capability<'f>(&self, subject: Subject<'f>) -> Option<Cow<'f, str>> {
        let mut value = match self.attribute {
            // Nova cannot look inside the service, which is not a plain dictionary.
            Some(_) if self.root == "service" && !self.below.is_empty() => return None,
            Some(attribute) => attribute.read(subject),
            None => {
                let stat = attributes::stat(subject.node, self.root)?;
                if self.below.is_empty() {
                    return Some(stat.into());
                }
                stat.into()
            }
        };
        for step in &self.below {
            if let Value::String(json) = &value {
                value = serde_json::from_str(json).ok()?;
            }
            value = value.get_mut(step)?.take();
        }
        match value {
            Value::Null => None,
            Value::String(text) => Some(text.into()),
            other => Some(python::text(&other).into_owned().into()),
        }
    }
}

impl Filter for Capabilities<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        for check in &self.checks {
            if !check.passes(Subject::real(self.fleet, id))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        let unmet = |subject: Subject| {
            let check = self.checks.iter().find(|check| check.passes(subject) != Ok(true))?;
            let key = check.requirement.key().into();
            Some(match check.capability(subject) {
                None => Cause::CapabilityMissing { key },
                Some(_) => Cause::CapabilityUnmet { key },
            })
        };
        let subject = Subject::real(self.fleet, id);
        let reason = subject.if_emptied(unmet).map(Reason::never).or_else(|| unmet(subject).map(Reason::for_now));
        reason.unwrap_or(Reason::never(Cause::ExtraSpecsUnmet))
    }
}
