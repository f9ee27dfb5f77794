//! Temporary aliases.
#![allow(unused_imports, dead_code)]

use super::{Alias, Catalog, Group, Sizes};
use crate::catalog::Order;
use crate::model::{Fault, Request};

impl Catalog {
    pub fn request(&self, order: &Order) -> Result<Request, Fault> {
        self.build_request(order, false)
    }
}
