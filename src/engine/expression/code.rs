//! A term that is ready to run: a value that is known already, or a closure over hosts.

use std::cell::OnceCell;
use std::rc::Rc;

use super::scope::Scope;
use super::term::Reads;
use super::value::Failure;
use crate::fleet::NodeIndex;

pub type Outcome<T> = Result<T, Failure>;

pub enum Code<'a, T> {
    Fixed(Outcome<T>),
    ByHost(Box<dyn Fn(NodeIndex) -> Outcome<T> + 'a>),
}

impl<'a, T: Clone + 'a> Code<'a, T> {
    pub fn by_host(run: impl Fn(NodeIndex) -> Outcome<T> + 'a) -> Self {
        Self::ByHost(Box::new(run))
    }

    #[inline]
    pub fn run(&self, id: NodeIndex) -> Outcome<T> {
        match self {
            Self::Fixed(outcome) => outcome.clone(),
            Self::ByHost(run) => run(id),
        }
    }

    pub fn then<U: Clone + 'a>(self, next: impl Fn(T) -> Outcome<U> + 'a) -> Code<'a, U> {
        match self {
            Self::Fixed(outcome) => Code::Fixed(outcome.and_then(next)),
            Self::ByHost(run) => Code::by_host(move |id| next(run(id)?)),
        }
    }

    pub fn with<U: Clone + 'a>(self, other: Self, join: impl Fn(T, T) -> Outcome<U> + 'a) -> Code<'a, U> {
        Code::by_host(move |id| join(self.run(id)?, other.run(id)?))
    }

    /// Runs no more often than its value can differ: once, or once for each combination of aggregates.
    pub fn shared(self, reads: Reads, scope: &Rc<Scope<'a>>) -> Self {
        match self {
            // Such a term looks at no host, so any index will do.
            Self::ByHost(run) if reads.is_fixed() => Self::Fixed(scope.afresh(|| run(0))),
            Self::ByHost(run) if reads.is_by_class() => {
                let (fleet, scope) = (scope.context.fleet, scope.clone());
                let (summaries, known) = (fleet.summaries(), vec![OnceCell::new(); fleet.aggregates().classes().len()]);
                Self::by_host(move |id| {
                    known[summaries[id as usize].class as usize].get_or_init(|| scope.afresh(|| run(id))).clone()
                })
            }
            other => other,
        }
    }
}
