//! Nova's API and cell databases.

pub mod aggregates;
mod catalog;
pub mod cell_sync;
pub mod cells;
mod evidence;
pub mod history;
pub mod hosts;
pub mod members;
mod migrations;
pub mod nodes;
pub mod service;
mod services;
pub mod versions;
