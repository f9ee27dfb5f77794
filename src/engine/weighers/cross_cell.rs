//! CrossCellWeigher: a move that may leave its cell prefers to stay.

use super::{Measured, Origin, WeigherOptions, Weighing};

pub(super) fn measure(weighing: &Weighing<'_>, _: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    let (fleet, destination) = (weighing.context.fleet, &weighing.context.request.destination);
    let Some(home) = destination.cell.filter(|_| destination.allow_cross_cell_move) else { return Ok(None) };
    let Some(home) = fleet.cells().iter().position(|cell| cell.uuid == home) else { return Ok(None) };
    let is_home = |id| fleet.summaries()[id as usize].cell.map(usize::from) == Some(home);
    Ok(weighing.each(figures, Origin::Lowest, |id| if is_home(id) { 1.0 } else { -1.0 }))
}
