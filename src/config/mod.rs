//! nova.conf: oslo.config's grammar, and typed options for the other parts.

pub mod broker;
mod keystoneauth;
pub mod logging;
pub mod openstack;
pub mod oslo;
pub mod policy;
pub mod worker;
