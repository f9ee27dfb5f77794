//! `novasched request`.
//!
//! It makes Nova's own call and sends no plain order. Python's scheduler answers only that call, and only that call
//! names a project for `restrict_callers_to_own_project` and causes Nova's notifications. The exception is an order with
//! something for which Nova's call has no room, such as an idempotency key, labels or a token.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::{ActionFlags, Answer, ClientFlags, WORKERS, ask, print};
use super::order_flags::{OrderFlags, labels, pair};
use super::text::{clean, table};
use super::{Ending, REFUSED};
use crate::catalog::Order;
use crate::engine::filters::demands;
use crate::model::Name;
use crate::model::why::{Reason, Why};
use crate::rpc::{self, Client, ClientError, Context};
use crate::wire::failure::as_it_happened;
use crate::wire::plain::{CatalogReply, Error, KEY, Placements, TOKEN, checked_key};
use crate::wire::select;

/// Where the reasons for the refusal of a plain message come from.
pub const WORKER: &str = "The worker";
const REFUSAL: &str = "NoValidHost";
/// How long to wait for the dry run. Python's scheduler never answers a plain message.
const TIME_FOR_REASONS: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "Exit status: 0 placed, 3 no valid host, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    #[command(flatten)]
    order: OrderFlags,
    /// The one host that may be chosen; it must still pass the filters
    #[arg(long, value_name = "NAME", help_heading = "Request")]
    host: Option<String>,
    /// A name for the instances, by which `list` finds them
    #[arg(long, help_heading = "Request")]
    name: Option<Name>,
    /// A label for the instances; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair, help_heading = "Request")]
    labels: Vec<(String, String)>,
    /// Makes the request safe to repeat: with the same key it gets the same answer, and places nothing more
    #[arg(long, value_name = "KEY", value_parser = checked_key, help_heading = "Options")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    action: ActionFlags,
}

pub async fn run(flags: Flags) -> Ending {
    let order = Order { host: flags.host, name: flags.name, labels: labels(flags.labels)?, ..flags.order.into() };
    let (key, action, flags) = (flags.idempotency_key, &flags.action, &flags.action.client);
    let mut is_plain = key.is_some() || order.standalone_key().is_some();
    let client = flags.connect().await?;
    let mut answer = match is_plain {
        true => request_plainly(&client, order.clone(), key.clone(), None, flags).await,
        false => request(&client, order.clone(), flags).await,
    };
    // Only an instance that is placed already needs the token, and Nova's call has no room for it.
    if matches!(&answer, Ok(Err(error)) if error.class == "Forbidden")
        && !order.instances.is_empty()
        && let Some(token) = action.token()?
    {
        (answer, is_plain) = (request_plainly(&client, order, key, Some(token), flags).await, true);
    }
    client.close().await;
    show(answer?, if is_plain { WORKER } else { "A dry run" }, flags)
}

async fn request_plainly(
    client: &Client,
    order: Order,
    key: Option<String>,
    token: Option<SecretString>,
    flags: &ClientFlags,
) -> Answer<Placements> {
    let mut message = json!(order);
    let advice = if key.is_some() { "ask again with the same key" } else { "see `novasched list`" };
    message[KEY] = key.into();
    if let Some(token) = token {
        message[TOKEN] = token.expose_secret().into();
    }
    ask(client, &message, flags.timeout()).await.map_err(|error| match error.downcast_ref() {
        Some(ClientError::Timeout(_) | ClientError::Interrupted(_)) => {
            format!("{error}. It may have been placed all the same: {advice}").into()
        }
        _ => error,
    })
}

async fn request(client: &Client, order: Order, flags: &ClientFlags) -> Answer<Placements> {
    let CatalogReply { catalog, pci_in_placement, filters } = match order.needs_catalog() {
        true => ask(client, &json!({"action": "catalog"}), flags.timeout()).await??,
        false => CatalogReply::default(),
    };
    let request = catalog.build_request(&order, pci_in_placement);
    // Only the ledger knows the groups that earlier requests have made.
    if request.is_err() && filters.is_some() && catalog.undefined_group(&order).is_some() {
        match request_plainly(client, order.clone(), None, None, flags).await? {
            Err(error) if error.class == "Invalid" => return Err(error.into()),
            answer => return Ok(answer),
        }
    }
    let request = request?;
    let is_enabled = |name: &str| filters.as_ref().is_none_or(|filters| filters.iter().any(|it| &**it == name));
    let warnings = demands::unenforced(&request, is_enabled, None);
    let mut context = Context::default();
    (context.project_id, context.user_id) = (Some(request.project_id.clone()), Some(request.user_id.clone()));
    let args = select::to_args(&request);
    let call = rpc::Request { method: "select_destinations", version: "4.5", namespace: None, context: &context, args };
    let instances = request.claimants().unwrap_or_default();

    let failure = match client.call(WORKERS, call, flags.timeout()).await {
        Ok(reply) => return Ok(Ok(Placements { warnings, ..Placements::from_selections(instances, &reply)? })),
        Err(ClientError::Failed(failure)) => as_it_happened(failure, &context.request_id),
        Err(error @ (ClientError::Timeout(_) | ClientError::Interrupted(_))) => {
            let instances: Vec<_> = instances.iter().map(ToString::to_string).collect();
            return Err(format!("{error}. These may have been placed all the same: {}", instances.join(" ")).into());
        }
        Err(error) => return Err(error.into()),
    };

    let is_refusal = failure.class == REFUSAL;
    Ok(Err(Error {
        class: failure.class,
        message: failure.message.trim_end().to_owned(),
        request_id: Some(context.request_id),
        why: if is_refusal { reasons(client, order, flags.timeout()).await } else { None },
    }))
}

/// `judge` is where the reasons for a refusal come from.
pub fn show(answer: Result<Placements, Error>, judge: &str, flags: &ClientFlags) -> Ending {
    let error = match answer {
        Ok(placements) => {
            placements.warnings.iter().for_each(|warning| eprintln!("novasched: {}", clean(warning)));
            print(if flags.json { serde_json::to_string_pretty(&placements)? } else { placements_table(&placements) })?;
            return Ok(ExitCode::SUCCESS);
        }
        Err(error) => error,
    };
    let is_refusal = error.class == REFUSAL;
    if flags.json {
        print(serde_json::to_string_pretty(&error.reply())?)?;
    } else if is_refusal {
        print(&error)?;
        error.why.as_ref().map(|why| print(reasons_table(why, judge))).transpose()?;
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

fn reasons_table(why: &Why, judge: &str) -> String {
    let row = |reason: &Reason| {
        let figures = reason.asked.zip(reason.available).map(|(asked, available)| format!(": {available} of {asked}"));
        let nearest = format!("{}{}", reason.nearest, figures.unwrap_or_default());
        let when = if reason.permanent { "always" } else { "now" };
        [reason.hosts.to_string(), reason.step.clone(), reason.cause.clone(), when.into(), nearest]
    };
    if why.hosts == 0 {
        return "The fleet has no hosts.".into();
    }
    let subject = match why.instances_that_fit {
        0 => String::new(),
        fitting => format!(" finds room for {fitting}, and for the next"),
    };
    let rows = table(["HOSTS", "STEP", "CAUSE", "WHEN", "NEAREST"], why.reasons.iter().map(row));
    format!("{judge}{subject} rules out all {} hosts:\n{rows}", why.hosts)
}
