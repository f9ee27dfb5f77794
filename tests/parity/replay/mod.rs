//! Replays the answers that Nova and Placement agreed with. See `docs/parity.md`.

mod cloud;
mod differential;
mod parts;
mod recording;
