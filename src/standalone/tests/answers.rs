use rusqlite::Connection;

use super::*;
use crate::model::{CallKind, Report};

const CLOUD: &str = "hosts: [{name: a, vcpus: 8, memory: 8GiB, disk: 1TiB}]";

fn call(kind: CallKind, id: &str) -> CallId {
    CallId::new(kind, id, "", chrono::Utc::now())
}

fn caller(call: CallId) -> Caller {
    Caller { call: Some(call), ..Caller::default() }
}

async fn is_known(worker: &Standalone, call: CallId) -> bool {
    !matches!(worker.earlier(&[], &caller(call)).await.unwrap(), Earlier::Nothing)
}

async fn refuse(worker: &Standalone, call: CallId) {
    let refusal = Refused { first_instance: Uuid::nil(), reason: "", report: &Report::default(), heeds_earlier: true };
    assert!(worker.refuse(refusal, &caller(call)).await.unwrap());
}

#[tokio::test]
async fn an_undo_takes_the_answer_back_unless_another_worker_has_given_it() {
    let site = Site::new(CLOUD);
    let (first, second) = (site.worker().await, site.worker().await);
    for is_given_again in [false, true] {
        let call = call(CallKind::Keyed, &is_given_again.to_string());
        let claims = [Claim { instance: call.instance(0), node: node_of("a"), ..Claim::default() }];
        let (request, intent) = (Request::default(), Intent { heeds_earlier: true, ..Intent::default() });
        let receipt = first.claim(&claims, &request, &caller(call), &intent).await.unwrap();
        assert!(matches!(second.claim(&claims, &request, &caller(call), &intent).await, Err(ClaimError::Preceded)));
        assert!(!is_given_again || is_known(&second, call).await);

        first.undo(&receipt, &caller(call)).await.unwrap();

        assert_eq!(is_known(&second, call).await, is_given_again);
        assert_eq!(node(&second, "a").await.num_instances, i64::from(is_given_again));
    }
}

#[tokio::test]
async fn keys_last_a_day_and_other_answers_five_minutes_and_the_latest_stay_regardless() {
    let site = Site::new(CLOUD);
    let (worker, file) = (site.worker().await, Connection::open(site.ledger_file()).unwrap());
    let (keyed, plain) = (call(CallKind::Keyed, "k"), call(CallKind::Plain, "p"));
    refuse(&worker, keyed).await;
    refuse(&worker, plain).await;
    // Moves time on, and lets so many calls go by that the last is one that trims.
    let known_after = async |seconds: i64, position: i64| {
        file.execute("UPDATE answers SET kept_until = kept_until - ?", [seconds]).unwrap();
        file.execute("INSERT INTO answers VALUES (?1, ?1, '', '', 0, 0, 0, 0)", [position - 1]).unwrap();
        refuse(&worker, call(CallKind::Keyed, &position.to_string())).await;
        [is_known(&worker, keyed).await, is_known(&worker, plain).await]
    };
    assert_eq!(known_after(400, 10_000).await, [true, true]);
    assert_eq!(known_after(-200, 30_000).await, [true, true]);
    assert_eq!(known_after(86_000, 50_000).await, [true, false]);
    assert_eq!(known_after(400, 70_000).await, [false, false]);
}

#[tokio::test]
async fn a_first_delivery_gives_way_only_to_a_redelivery_that_has_overtaken_it() {
    let site = Site::new(CLOUD);
    let (worker, report) = (site.worker().await, Report::default());
    let is_stored = async |call, heeds_earlier| {
        let refusal = Refused { first_instance: Uuid::nil(), reason: "", report: &report, heeds_earlier };
        worker.refuse(refusal, &caller(call)).await.unwrap()
    };
    let first = call(CallKind::Plain, "7");
    assert!(is_stored(first, true).await && !is_stored(first, false).await && !is_stored(first, true).await);

    // A later message with the same id is new. From then on, so is one that the broker delivers again.
    let later = CallId { arrived: chrono::Utc::now() + chrono::TimeDelta::seconds(1), ..first };
    assert!(is_stored(later, false).await && is_stored(later, true).await && is_stored(later, true).await);
}
