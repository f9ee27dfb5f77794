//! Nova's API and cell databases.

pub mod aggregates;
mod catalog;
pub mod cell_sync;
pub mod cells;
mod demand;
mod evidence;
pub mod history;
pub mod hosts;
mod instances;
mod leaks;
pub mod members;
mod migrations;
pub mod nodes;
pub mod service;
mod services;
pub mod versions;
