//! The scheduler's [`Source`] and [`Ledger`], on a cloud file and a ledger.

use async_trait::async_trait;
use uuid::Uuid;

use super::ledger::{Answer, Claiming, Found, about_of};
use super::state::{State, now};
use super::{Standalone, load};
use crate::blocking;
use crate::model::why::GivenRefusal;
use crate::model::{
    AllocationCandidates, Caller, CandidateQuery, Claim, Fault, FleetUpdate, Member, NetworkNeeds, Request, ServerGroup,
};
use crate::scheduler::{ClaimError, Earlier, Intent, Ledger, NodeQuery, Receipt, Refresh, Refused, Source};

/// About what an instance's host and alternates take in a stored answer.
const BYTES_AN_INSTANCE: usize = 1 << 10;

#[async_trait]
impl Source for Standalone {
    /// The ledger misses nothing, so every refresh is full.
    async fn refresh(&self, _: Refresh) -> Result<FleetUpdate, Fault> {
        self.keeper.look(State::refresh).await
    }

    fn refreshes_cheaply(&self) -> bool {
        true
    }

    fn cells_can_fail(&self) -> bool {
        false
    }

    async fn read_nodes(&self, query: &NodeQuery) -> Result<FleetUpdate, Fault> {
        let query = query.clone();
        self.keeper.look(move |state| state.read_nodes(&query)).await
    }

    async fn locate_members(&self, group: &ServerGroup) -> Result<Vec<Member>, Fault> {
        let group = group.clone();
        self.keeper.look(move |state| state.usage().members(&group)).await
    }

    async fn vacated(&self, instance: Uuid) -> Result<Option<FleetUpdate>, Fault> {
        self.keeper.look(move |state| state.vacated(instance)).await
    }

    /// A cloud file has no networks, so none of them confines a request.
    async fn network_needs(&self, _: &Request, _: &Caller) -> Result<NetworkNeeds, Fault> {
        Ok(NetworkNeeds::default())
    }

    fn mirrors_providers(&self) -> bool {
        true
    }

    async fn ask(&self, _: &CandidateQuery, _: &Caller) -> Result<AllocationCandidates, Fault> {
        Err(Fault::Internal("there is no Placement to ask beside a cloud file".into()))
    }

    async fn reload(&self) -> Result<(), Fault> {
        let path = self.cloud_file.clone();
        let reloaded = async {
            let file = blocking::spawn(move || load(path.as_deref())).await?;
            let file = file.map_err(|error| Fault::Internal(error.to_string()))?;
            self.keeper.look(|state| state.replace_file(file)).await
        };
        let result = reloaded.await;
        self.warnings.lock().failed_reload = result.as_ref().err().map(ToString::to_string);
        result
    }
}

#[async_trait]
impl Ledger for Standalone {
    async fn claim(
        &self,
        claims: &[Claim],
        request: &Request,
        caller: &Caller,
        intent: &Intent,
    ) -> Result<Receipt, ClaimError> {
        let answer = || {
            let instances = claims.iter().map(|claim| claim.instance).collect();
            Answer::Placed { instances, selections: &intent.selections }.stored()
        };
        let claiming = blocking::if_large(claims.len() * BYTES_AN_INSTANCE, || {
            Box::new(Claiming {
                claims: claims.to_vec(),
                request: request.clone(),
                about: about_of(request, now()),
                members: intent.members.clone(),
                separates_domains: intent.separates_domains,
                may_not_move: caller.may_not_move,
                pack_numa_cells: self.pack_numa_cells,
                call: caller.call.map(|call| (call, intent.heeds_earlier, answer())),
            })
        });
        let call = caller.call.map(|call| (call, intent.heeds_earlier));
        let is_error = |claimed: &Result<_, _>| matches!(claimed, Err(ClaimError::Failed(_)));
        let claimed = self.edit_for(call, claims.len(), move |draft| draft.claim(&claiming), is_error);
        let entries = claimed.await.map_err(ClaimError::Failed)??;
        Ok(Receipt { project_id: request.project_id.clone(), user_id: request.user_id.clone(), entries })
    }

    async fn earlier(&self, _: &[Uuid], caller: &Caller) -> Result<Earlier, Fault> {
        let Some(call) = caller.call else { return Ok(Earlier::Nothing) };
        let recalled = self.keeper.edit(Some(call.id), 1, move |draft| match draft.recall(&call)? {
            Found::Nothing => Ok(Earlier::Nothing),
            Found::Answer(Answer::Placed { instances, selections }) => {
                let receipt = Receipt { entries: draft.latest_writes(&instances), ..Receipt::default() };
                Ok(Earlier::Placed { instances, selections, receipt })
            }
            Found::Answer(Answer::Refused(refusal)) => Ok(Earlier::Refused(refusal)),
            Found::Answer(Answer::Done(_)) | Found::OtherContent => Err(Fault::key_reused()),
        });
        recalled.await?
    }

    async fn refuse(&self, refusal: Refused<'_>, caller: &Caller) -> Result<bool, Fault> {
        let (Some(call), Refused { reason, report, heeds_earlier, .. }) = (caller.call, refusal) else {
            return Ok(true);
        };
        let given = GivenRefusal { reason: reason.into(), request_id: caller.request_id.clone(), why: report.into() };
        let answer = <Answer>::Refused(given).stored();
        self.keeper.edit(Some(call.id), 1, move |draft| draft.refuse(&call, heeds_earlier, &answer)).await?
    }

    async fn undo(&self, receipt: &Receipt, caller: &Caller) -> Result<bool, Fault> {
        let (entries, call) = (receipt.entries.clone(), caller.call);
        self.keeper.edit(call.map(|call| call.id), entries.len(), move |draft| draft.undo(&entries, call)).await
    }

    fn writes_may_land_late(&self) -> bool {
        false
    }

    fn keeps_group_policies(&self) -> bool {
        true
    }

    fn claims_are_instances(&self) -> bool {
        true
    }
}
