//! The simulation keeps the promises of the real backends, or the other tests here would prove nothing.

use super::*;
use crate::driver::contract::{self, GROUP, HOSTS, MEMBER, VCPUS};

#[tokio::test(start_paused = true)]
async fn the_world_keeps_the_contract() {
    for mode in MODES {
        let world = World::new(mode, 0, &[VCPUS; HOSTS.len()]);
        world.state().groups.insert(GROUP, vec![MEMBER]);
        contract::check(async || world.clone(), || world.state().remove_host(HOSTS[2]), world.environment()).await;
    }
}
