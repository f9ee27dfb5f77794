//! Nova's normalisation of raw figures.

use super::Weighing;
use crate::fleet::{NodeIndex, WeigherInput};

/// No figure counts as larger than this, so that no range overflows.
const LARGEST_FIGURE: f64 = 1e200;

/// The figure that scores nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Nova's `minval = 0`: negative figures count as zero.
    Zero,
    Lowest,
}

#[derive(Clone, Copy)]
pub struct Scale {
    low: f64,
    range: f64,
    sign: f64,
}

impl Scale {
    /// Clamps the figures, and gives the scale from the origin to the highest. `None` if those two are equal.
    pub fn over(figures: &mut [f64], origin: Origin) -> Option<Self> {
        // Independent lanes and plain comparisons let this vectorise; a NaN becomes the floor.
        const LANES: usize = 8;
        let larger = |a: f64, b: f64| if a > b { a } else { b };
        let smaller = |a: f64, b: f64| if a < b { a } else { b };
        let floor = if origin == Origin::Zero { 0.0 } else { -LARGEST_FIGURE };
        let (mut lows, mut highs) = ([LARGEST_FIGURE; LANES], [floor; LANES]);
        let mut take = |figures: &mut [f64]| {
            for ((figure, low), high) in figures.iter_mut().zip(&mut lows).zip(&mut highs) {
                *figure = smaller(larger(*figure, floor), LARGEST_FIGURE);
                *low = smaller(*low, *figure);
                *high = larger(*high, *figure);
            }
        };
        let (chunks, rest) = figures.as_chunks_mut::<LANES>();
        for chunk in chunks {
            take(chunk);
        }
        take(rest);
        let low = if origin == Origin::Zero { 0.0 } else { lows.into_iter().fold(LARGEST_FIGURE, smaller) };
        let high = highs.into_iter().fold(floor, larger);
        (high > low).then_some(Self { low, range: high - low, sign: 1.0 })
    }

    /// Makes a positive multiplier count against a host.
    pub fn into_penalty(self) -> Self {
        Self { sign: -1.0, ..self }
    }

    /// Divides, as Nova does, since multiplying by the inverse would round differently and break ties.
    #[inline]
    pub fn score(self, figure: f64, multiplier: f64) -> f64 {
        self.sign * multiplier * ((figure - self.low) / self.range)
    }
}

impl Weighing<'_> {
    /// Measures each survivor with a function.
    pub fn each(&self, figures: &mut Vec<f64>, origin: Origin, figure: impl Fn(NodeIndex) -> f64) -> Option<Scale> {
        if self.multiplier.is_zero() {
            return None;
        }
        figures.extend(self.survivors.iter().map(|&id| figure(id)));
        Scale::over(figures, origin)
    }

    /// Measures each survivor by one of the fleet's columns.
    pub fn weigher_input(&self, figures: &mut Vec<f64>, origin: Origin, weigher_input: WeigherInput) -> Option<Scale> {
        let column = self.context.fleet.weigher_input(weigher_input);
        if self.is_flat(weigher_input, origin) { None } else { self.each(figures, origin, |id| column[id as usize]) }
    }

    /// Whether every host has the figure that scores nothing, as is common. Scanning a whole column is several times
    /// faster for each host than picking the survivors out of it, so this is tried unless few hosts survive.
    pub fn is_flat(&self, weigher_input: WeigherInput, origin: Origin) -> bool {
        let column = self.context.fleet.weigher_input(weigher_input);
        let level = if origin == Origin::Zero { 0.0 } else { column.first().copied().unwrap_or_default() };
        let is_level = |chunk: &[f64]| chunk.iter().fold(true, |so_far, &figure| so_far & (figure == level));
        self.survivors.len() >= column.len() / 4 && column.chunks(64).all(is_level)
    }
}
