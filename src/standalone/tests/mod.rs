mod answers;
mod cloud_file;
mod following;
mod ledger;

use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::*;
use crate::model::{
    Allocation, CallId, Caller, Change, Claim, Footprint, Member, Node, ProviderAllocation, Request, ServerGroup,
};
use crate::scheduler::{ClaimError, Earlier, Intent, Ledger, NodeQuery, Receipt, Refresh, Refused, Source};
use crate::wire::plain::{Message, Parsed};

const SAMPLE: &str = include_str!("../../../config/cloud.yaml");

/// A cloud file and a ledger, for any number of workers.
struct Site {
    folder: TempDir,
}

impl Site {
    fn new(cloud: &str) -> Self {
        let site = Self { folder: TempDir::new().unwrap() };
        site.write(cloud);
        site
    }

    fn cloud_file(&self) -> PathBuf {
        self.folder.path().join("cloud.yaml")
    }

    fn ledger_file(&self) -> PathBuf {
        self.folder.path().join("ledger.db")
    }

    fn write(&self, cloud: &str) {
        std::fs::write(self.cloud_file(), cloud).unwrap();
    }

    fn open(&self) -> Result<Arc<Standalone>, OpenError> {
        Standalone::open(&self.location(), Access::ReadWrite, false)
    }

    fn location(&self) -> Location {
        Location {
            cloud_file: Some(self.cloud_file()),
            ledger: LedgerAddress::File(self.ledger_file()),
            is_ledger_implied: false,
        }
    }

    async fn worker(&self) -> Arc<Standalone> {
        let worker = self.open().unwrap();
        worker.refresh(Refresh::Incremental).await.unwrap();
        worker
    }
}

fn node_of(host: &str) -> Uuid {
    crate::catalog::derive_uuid("node", host)
}

fn request(worker: &Standalone, order: &str) -> Request {
    let Ok(Message::Schedule(order)) = Parsed::parse(order).map(|it| it.message) else {
        panic!("not an order: {order}")
    };
    worker.catalog().build_request(&order, false).unwrap()
}

/// Claims one of the request's instances on each host, past the engine and all of its checks.
async fn claim(worker: &Standalone, request: &Request, hosts: &[&str]) -> Result<Receipt, ClaimError> {
    let resources = [("VCPU".into(), request.flavor.vcpus), ("MEMORY_MB".into(), request.flavor.memory_mb)].into();
    let share = ProviderAllocation { resources };
    let on_host = |(&instance, host): (&Uuid, &&str)| Claim {
        instance,
        node: node_of(host),
        allocation: Allocation { by_provider: [(node_of(host), share.clone())].into(), ..Allocation::default() }.into(),
        footprint: Arc::new(Footprint::from(request)),
    };
    let claims: Vec<_> = request.claimants().unwrap().iter().zip(hosts).map(on_host).collect();
    worker.claim(&claims, request, &Caller::default(), &Intent::default()).await
}

async fn node(worker: &Standalone, host: &str) -> Node {
    let uuid = node_of(host);
    worker.keeper.look(move |state| state.usage().node(uuid)).await.unwrap().unwrap()
}
