//! `novasched request`.
//!
//! It makes Nova's own call and sends no plain order. Python's scheduler answers only that call, and only that call
//! names a project for `restrict_callers_to_own_project` and causes Nova's notifications.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::{ClientFlags, WORKERS, ask, print};
use super::order_flags::OrderFlags;
use super::text::table;
use super::{Ending, REFUSED};
use crate::catalog::Order;
use crate::rpc::{self, Client, ClientError, Context};
use crate::wire::failure::as_it_happened;
use crate::wire::plain::{CatalogReply, Error, Placements, Reason, Why};
use crate::wire::select;

/// How long to wait for the dry run. Python's scheduler never answers a plain message.
const TIME_FOR_REASONS: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "Exit status: 0 placed, 3 no valid host, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    #[command(flatten)]
    order: OrderFlags,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(flags: Flags) -> Ending {
    let client = flags.client.connect().await?;
    let ending = request(&client, flags.order.into(), &flags.client).await;
    client.close().await;
    ending
}

async fn request(client: &Client, order: Order, flags: &ClientFlags) -> Ending {
    let CatalogReply { catalog, pci_in_placement } = match order.needs_catalog() {
        true => ask(client, &json!({"action": "catalog"}), flags.timeout()).await??,
        false => CatalogReply::default(),
    };
    let request = catalog.build_request(&order, pci_in_placement)?;
    let mut context = Context::default();
    (context.project_id, context.user_id) = (Some(request.project_id.clone()), Some(request.user_id.clone()));
    let args = select::to_args(&request);
    let call = rpc::Request { method: "select_destinations", version: "4.5", namespace: None, context: &context, args };
    let instances = request.claimants().unwrap_or_default();

    let failure = match client.call(WORKERS, call, flags.timeout()).await {
        Ok(reply) => {
            let placements = Placements::from_selections(instances, &reply)?;
            print(if flags.json { serde_json::to_string_pretty(&placements)? } else { placements_table(&placements) })?;
            return Ok(ExitCode::SUCCESS);
        }
        Err(ClientError::Failed(failure)) => as_it_happened(failure, &context.request_id),
        Err(error @ (ClientError::Timeout(_) | ClientError::Interrupted(_))) => {
            let instances: Vec<_> = instances.iter().map(ToString::to_string).collect();
            return Err(format!("{error}. These may have been placed all the same: {}", instances.join(" ")).into());
        }
        Err(error) => return Err(error.into()),
    };

    let is_refusal = failure.class == "NoValidHost";
    let error = Error {
        class: failure.class,
        message: failure.message.trim_end().to_owned(),
        request_id: Some(context.request_id),
        why: if is_refusal { reasons(client, order, flags.timeout()).await } else { None },
    };
    if flags.json {
        print(serde_json::to_string_pretty(&error.reply())?)?;
    } else if is_refusal {
        print(&error)?;
        error.why.as_ref().map(|why| print(reasons_table(why))).transpose()?;
    } else {
        return Err(error.into());
    }
    Ok(if is_refusal { REFUSED.into() } else { ExitCode::FAILURE })
}

/// Nova's reply has no room for reasons, so they come from a dry run just after it. There are none if the order fits
/// by then, or if the workers serve an OpenStack cloud.
async fn reasons(client: &Client, order: Order, timeout: Duration) -> Option<Why> {
    let question = json!(Order { dry_run: true, ..order });
    ask::<IgnoredAny>(client, &question, timeout.min(TIME_FOR_REASONS)).await.ok()?.err()?.why
}

fn placements_table(placements: &Placements) -> String {
    let rows = placements.placements.iter().map(|placement| {
        let alternates: Vec<_> = placement.alternates.iter().map(|place| &*place.host).collect();
        let instance = placement.instance.map(|uuid| uuid.to_string()).unwrap_or_default();
        [instance, placement.place.host.to_string(), placement.place.zone.clone(), alternates.join(", ")]
    });
    table(["INSTANCE", "HOST", "ZONE", "ALTERNATES"], rows)
}

fn reasons_table(why: &Why) -> String {
    let row = |reason: &Reason| {
        let figures = reason.asked.zip(reason.available).map(|(asked, available)| format!(": {available} of {asked}"));
        let nearest = format!("{}{}", reason.nearest, figures.unwrap_or_default());
        let when = if reason.permanent { "always" } else { "now" };
        [reason.hosts.to_string(), reason.step.clone(), reason.cause.clone(), when.into(), nearest]
    };
    let subject = match why.instances_that_fit {
        0 => String::new(),
        fitting => format!(" finds room for {fitting}, and for the next"),
    };
    let rows = table(["HOSTS", "STEP", "CAUSE", "WHEN", "NEAREST"], why.reasons.iter().map(row));
    format!("A dry run{subject} rules out all {} hosts:\n{rows}", why.hosts)
}
