//! Filters and weighers that run outside the engine, as operators' Python classes do. The engine asks them through
//! these traits and waits, so a decision that has any must be made on a copy of the fleet.

use std::fmt::Debug;

use super::RuleContext;
use crate::fleet::NodeIndex;
use crate::model::numa::NumaLimits;
use crate::model::{Allocation, Claim, Fault, Name, PluginTime, SizeLimits};

pub trait Plugins: Debug + Send + Sync {
    fn names(&self) -> Vec<Name>;

    /// Costs nothing until the first question.
    fn begin(&self) -> Box<dyn Conversation + '_>;
}

/// The questions of one decision. What a plugin writes to a host lasts as long as this does.
pub trait Conversation {
    /// The hosts that pass, in ascending order.
    fn filter(&self, plugin: &Plugin, question: &Question) -> Result<Vec<NodeIndex>, Fault>;

    /// What the weigher adds to each host's weight so far.
    fn weigh(&self, plugin: &Plugin, question: &Question, weights: &[f64]) -> Result<Vec<f64>, Fault>;

    fn written_to(&self, id: NodeIndex) -> Written;

    fn times(&self) -> Vec<PluginTime>;
}

pub struct Question<'a> {
    pub context: RuleContext<'a>,
    pub progress: Progress<'a>,
    /// In ascending order.
    pub hosts: &'a [NodeIndex],
    /// The allocation candidates of a host that the filters so far have left.
    pub candidates: &'a dyn Fn(NodeIndex) -> Vec<Allocation>,
}

/// How far a request has got.
#[derive(Clone, Copy, Default)]
pub struct Progress<'a> {
    /// Which of its instances is being placed, counting from 0.
    pub index: usize,
    pub placed: &'a [Claim],
}

/// What plugins have written to a host that bears on the answer.
#[derive(Clone, Debug, Default)]
pub struct Written {
    /// The allocation candidates that they have left, best first. `None` if they have changed nothing.
    pub candidates: Option<Vec<Allocation>>,
    pub numa_limits: Option<NumaLimits>,
    pub size_limits: Option<SizeLimits>,
}

/// Holds a class's place among the policy's filters or weighers.
#[derive(Clone, Debug)]
pub struct Plugin {
    pub name: Name,
    /// Tells it from the other plugins, which may have the same name.
    pub number: usize,
}
