//! Tries every database, grant and service that a worker needs, each on its own, and writes nothing.

use futures_util::future::join_all;

use super::nova::cells;
use super::placement::Placement;
use super::placement::mirror::Mirror;
use super::{API_OPTION, CloudOptions, DatabaseOptions, MAIN_OPTION, StartError};
use crate::database::{Database, DbError, DbErrorKind, Query, Row};
use crate::model::{Finding, Severity};

const MIRROR_OPTION: &str = "[novasched] placement_database";
const CELL_OPTION: &str = "the cell's database_connection (`nova-manage cell_v2 list_cells`)";

const API_TABLES: [&str; 8] = [
    "cell_mappings",
    "aggregates",
    "aggregate_hosts",
    "aggregate_metadata",
    "instance_mappings",
    "instance_groups",
    "instance_group_member",
    "request_specs",
];
/// Read by the operator's commands alone.
const CATALOG_TABLES: [&str; 3] = ["flavors", "flavor_extra_specs", "instance_group_policy"];
const CELL_TABLES: [&str; 5] = ["compute_nodes", "services", "instances", "migrations", "instance_system_metadata"];
const PLACEMENT_TABLES: [&str; 10] = [
    "alembic_version",
    "resource_providers",
    "inventories",
    "allocations",
    "consumers",
    "resource_classes",
    "traits",
    "resource_provider_traits",
    "resource_provider_aggregates",
    "placement_aggregates",
];

/// A privilege, and a statement that needs it but changes nothing.
struct Need {
    privilege: &'static str,
    table: &'static str,
    statement: String,
    /// How bad it is not to have it.
    lack: Severity,
}

fn reads(tables: &[&'static str], lack: Severity) -> impl Iterator<Item = Need> {
    let statement = |table| format!("SELECT * FROM {table} LIMIT 0");
    tables.iter().map(move |table| Need { privilege: "SELECT", table, statement: statement(table), lack })
}

/// The server checks a statement's privileges even when it is only to explain it.
fn write(privilege: &'static str, table: &'static str, statement: &str) -> Need {
    Need { privilege, table, statement: format!("EXPLAIN {statement}"), lack: Severity::Problem }
}

pub async fn preflight(options: &CloudOptions) -> Vec<Finding> {
    let (nova, main, placement) = tokio::join!(api_and_cells(options), main_database(options), placement(options));
    [main, nova, placement].concat()
}

async fn main_database(options: &CloudOptions) -> Vec<Finding> {
    let mut needs: Vec<_> = reads(&["services"], Severity::Problem).collect();
    if !options.report_interval.is_zero() {
        // Each names the columns that a worker writes, since a grant may be for only some.
        let insert = "INSERT INTO services (created_at, uuid, host, version, `binary`, topic, report_count, disabled, \
                      forced_down, deleted) VALUES (NULL, '', '', 0, '', '', 0, 0, 0, 0)";
        let update = "UPDATE services SET report_count = 0, last_seen_up = NULL, updated_at = NULL, version = 0 \
                      WHERE id = 0";
        needs.extend([write("INSERT", "services", insert), write("UPDATE", "services", update)]);
    }
    open_and_try("main database", MAIN_OPTION, &options.main_database, &needs).await.1
}

async fn api_and_cells(options: &CloudOptions) -> Vec<Finding> {
    let mut needs: Vec<_> =
        reads(&API_TABLES, Severity::Problem).chain(reads(&CATALOG_TABLES, Severity::Warning)).collect();
    let mut cell_needs: Vec<_> = reads(&CELL_TABLES, Severity::Problem).collect();
    if options.discovery_interval.is_some() {
        needs.extend(reads(&["host_mappings"], Severity::Problem));
        let statement = "INSERT INTO host_mappings (created_at, cell_id, host) VALUES (NULL, 0, '')";
        needs.push(write("INSERT", "host_mappings", statement));
        let statement = "UPDATE compute_nodes SET mapped = 1, updated_at = NULL WHERE id = 0";
        cell_needs.push(write("UPDATE (mapped, updated_at)", "compute_nodes", statement));
    } else {
        needs.extend(reads(&["host_mappings"], Severity::Warning));
    }
    let (api, mut findings) = open_and_try("API database", API_OPTION, &options.api_database, &needs).await;
    let Some(api) = api else { return findings };
    match cells::load(&api, &options.main_database, &[]).await {
        Ok((_, cells)) if cells.is_empty() => findings.push(
            Finding::warning("cells", "there is no cell but cell0").fixed_by("run `nova-manage cell_v2 create_cell`"),
        ),
        Ok((_, cells)) => {
            let tries = cells.iter().map(async |cell| {
                let subject =
                    format!("cell {}", if cell.name.is_empty() { cell.uuid.to_string() } else { cell.name.clone() });
                let mut findings = try_needs(&subject, CELL_OPTION, &cell.link.database, &cell_needs).await;
                // No build goes to a disabled cell, so a worker does its job without it.
                for finding in findings.iter_mut().filter(|finding| cell.disabled && finding.is_problem()) {
                    finding.severity = Severity::Warning;
                    finding.fix.iter_mut().for_each(|fix| fix.push_str(" (or delete this disabled cell)"));
                }
                findings
            });
            findings.extend(join_all(tries).await.concat());
        }
        Err(_) if findings.iter().any(Finding::is_problem) => {}
        Err(error) => findings.push(Finding::problem("cells", error)),
    }
    findings
}

async fn open_and_try(
    subject: &str,
    option: &str,
    options: &DatabaseOptions,
    needs: &[Need],
) -> (Option<Database>, Vec<Finding>) {
    match Database::new(option.into(), options.address.clone(), options.wsrep_sync_wait, "SELECT 1") {
        Ok(database) => {
            let findings = try_needs(subject, option, &database, needs).await;
            (Some(database), findings)
        }
        Err(why) => (None, vec![Finding::problem(subject, why).fixed_by(format!("correct {option}"))]),
    }
}

async fn try_needs(subject: &str, option: &str, database: &Database, needs: &[Need]) -> Vec<Finding> {
    let failure = |error: DbError| {
        let fix = match error.kind {
            DbErrorKind::Denied => format!("correct the account, database or TLS settings in {option}, or its grants"),
            DbErrorKind::Schema => format!("have {option} name the right database, of OpenStack Zed or later"),
            _ if error.is_reply => format!("mend what the server says, or have {option} name another"),
            _ => format!("start the server, or correct the address in {option}"),
        };
        Finding::problem(subject, error).fixed_by(fix)
    };
    let who = Query::new("SELECT CURRENT_USER() AS account_name, DATABASE() AS database_name", []);
    let read = |row: &Row| Ok((row.text_or_empty("account_name")?.into(), row.text_or_empty("database_name")?.into()));
    let (account, name): (String, String) = match database.read(who, read).await {
        Ok(mut rows) => rows.pop().unwrap_or_default(),
        Err(error) => return vec![failure(error)],
    };
    let mut findings = Vec::new();
    for need in needs {
        match database.execute(Query::new(need.statement.as_str(), [])).await {
            Ok(_) => {}
            Err(error) if error.kind == DbErrorKind::Denied => {
                let Need { privilege, table, lack, .. } = need;
                let lacking = Finding::problem(subject, format!("{account} lacks {privilege} on {name}.{table}"));
                findings.push(Finding { severity: *lack, ..lacking.fixed_by(grant(need, &name, &account)) });
            }
            Err(error) => return findings.into_iter().chain([failure(error)]).collect(),
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok(subject, format!("{account} has all that it needs on {name}")));
    }
    findings
}

fn grant(need: &Need, database: &str, account: &str) -> String {
    let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
    let (user, host) = account.rsplit_once('@').unwrap_or((account, "%"));
    format!("GRANT {} ON {}.{} TO {}@{};", need.privilege, quoted(database), need.table, quoted(user), quoted(host))
}

async fn placement(options: &CloudOptions) -> Vec<Finding> {
    let mut findings = Vec::new();
    let api = match Placement::new(options.placement.clone()) {
        Ok(api) => try_api(&api, options.placement_database.is_none(), &mut findings).await.then_some(api),
        Err(error) => return vec![Finding::problem("Placement", error)],
    };
    let Some(mirrored) = &options.placement_database else { return findings };
    let (subject, needs): (_, Vec<_>) = ("Placement database", reads(&PLACEMENT_TABLES, Severity::Problem).collect());
    let (_, mut of_database) = open_and_try(subject, MIRROR_OPTION, mirrored, &needs).await;
    if let Some(api) = api.filter(|_| !of_database.iter().any(Finding::is_problem)) {
        match Mirror::connect(mirrored, &api).await {
            Ok(Some(_)) => {}
            Ok(None) => of_database.push(
                Finding::warning(subject, "its schema revision is unknown, so it will not be read")
                    .fixed_by("upgrade novasched"),
            ),
            Err(error) => of_database = vec![Finding::problem(subject, error)],
        }
    }
    [findings, of_database].concat()
}

/// Returns whether Placement can be read.
async fn try_api(api: &Placement, needs_candidates: bool, findings: &mut Vec<Finding>) -> bool {
    let failure = |subject, error: StartError, fix_if_down| {
        let fix = match error {
            StartError::Unavailable(_) => Some(fix_if_down),
            StartError::Fatal(_) => (subject == "Keystone").then_some("correct the credentials in [placement]"),
        };
        Finding { fix: fix.map(String::from), ..Finding::problem(subject, error) }
    };
    if let Err(error) = api.session().token().await {
        findings.push(failure("Keystone", error.into(), "start Keystone, or correct [placement] auth_url"));
        return false;
    }
    findings.push(Finding::ok("Keystone", "the credentials in [placement] give a token"));
    let may_claim = async {
        api.check().await?;
        if needs_candidates {
            api.try_candidates().await?;
        }
        Ok(api.may_claim().await?)
    };
    findings.push(match may_claim.await {
        Ok(true) => Finding::ok("Placement", "it is new enough, and lets us read and claim"),
        Ok(false) => Finding::problem("Placement", "it lets us read, but not claim")
            .fixed_by("give the user in [placement] the service or admin role"),
        Err(error) => {
            let fix = "start Placement, or correct its endpoint in the catalog or in [placement] endpoint_override";
            findings.push(failure("Placement", error, fix));
            return false;
        }
    });
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_quotes_whatever_the_names_hold() {
        let fix = grant(&write("INSERT", "services", ""), "nova`cell", "me@home@10.%");
        assert_eq!(fix, "GRANT INSERT ON `nova``cell`.services TO `me@home`@`10.%`;");
    }
}
