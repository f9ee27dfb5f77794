//! A stale fleet may change the ranking, never the validity.

use std::time::Duration;

use super::world::State;
use super::*;
use crate::model::Aggregate;

#[tokio::test(start_paused = true)]
async fn a_host_disabled_a_moment_ago_is_neither_chosen_nor_an_alternate() {
    for mode in MODES {
        let world = World::new(mode, 0, &[40, 30, 20, 10]);
        let worker = worker(&world).await;
        world.state().disabled.extend(["h0".into(), "h2".into()]);
        let placed = worker.select(Arc::new(boot(1, 1)), Arc::default(), &()).await.result.unwrap();
        assert_eq!(placed.selections[0].iter().map(|one| &*one.host).collect::<Vec<_>>(), ["h1", "h3"], "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_made_a_moment_ago_is_honoured() {
    for mode in MODES {
        let world = World::new(mode, 0, &[40, 30, 20, 10, 5]);
        let worker = worker(&world).await;
        let metadata = BTreeMap::from([("availability_zone".to_owned(), "edge".to_owned())]);
        let edge = Aggregate { id: 1, uuid: Uuid::from_u128(1), name: "edge".into(), metadata };
        world.state().aggregates.push((edge, vec!["h4".into()]));
        let request = Request { availability_zone: Some("edge".into()), ..boot(1, 1) };
        assert_eq!(place(&worker, request).await, Ok(vec!["h4".into()]), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn room_that_appeared_a_moment_ago_is_found() {
    for mode in MODES {
        let world = World::new(mode, 0, &[4]);
        let worker = worker(&world).await;
        let first = boot(1, 4);
        place(&worker, first.clone()).await.unwrap();
        world.state().delete(instances(&first)[0]);
        assert_eq!(place(&worker, boot(1, 4)).await, Ok(vec!["h0".into()]), "{mode:?}");
        world.state().add_host(8);
        assert_eq!(place(&worker, boot(1, 8)).await, Ok(vec!["h1".into()]), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_good_host_is_found_beyond_placements_limit() {
    let world = World::new(Mode::Ask, 0, &[4; 5]);
    world.state().disabled.extend(["h0", "h1", "h2", "h3"].map(Name::from));
    let worker =
        worker_with(&world, Policy { max_placement_results: 2, ..Policy::default() }, Settings::default()).await;
    assert_eq!(place(&worker, boot(1, 1)).await, Ok(vec!["h4".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_refusals_shares_its_reads_and_each_says_why() {
    let world = World::new(Mode::Mirror, 0, &[4, 8]);
    let worker = worker(&world).await;
    let outcomes = join_all((0..200).map(|n| worker.select(Arc::new(boot(1, 9 + n % 2)), Arc::default(), &()))).await;
    assert_eq!(world.state().full_refreshes, 0);
    assert!((2..=4).contains(&world.state().node_reads));
    for outcome in outcomes {
        assert_eq!(outcome.result.err(), Some(Fault::no_candidates()));
        let tally = &outcome.report.steps[0].reasons[0];
        assert!(tally.reason.cause.to_string().contains(world::VCPU) && tally.reason.permanent, "{tally:?}");
        assert_eq!((tally.hosts, &*tally.nearest), (2, "h1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_different_refusals_ends_up_sharing_a_full_refresh() {
    let world = World::new(Mode::Mirror, 0, &[4]);
    let worker = worker(&world).await;
    let results = join_all((5..1005).map(|vcpus| place(&worker, boot(1, vcpus)))).await;
    assert!(results.iter().all(|result| *result == Err(Fault::no_candidates())));
    let state = world.state();
    assert!((1..=2).contains(&state.full_refreshes) && state.node_reads < 70, "{}", state.node_reads);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_a_filter_reads_its_few_candidates_and_not_the_whole_fleet() {
    for (mode, (hosts, full_refreshes)) in MODES.into_iter().flat_map(|mode| [(3, 0), (300, 2)].map(|it| (mode, it))) {
        let world = World::new(mode, 0, &vec![4; hosts]);
        world.state().disabled = (0..hosts).map(|number| format!("h{number}").into()).collect();
        let worker = worker(&world).await;
        assert_eq!(place(&worker, boot(1, 1)).await, Err(Fault::not_enough_hosts()));
        world.state().disabled.remove("h1");
        assert_eq!(place(&worker, boot(1, 1)).await, Ok(vec!["h1".into()]));
        assert_eq!(world.state().full_refreshes, full_refreshes, "{mode:?} {hosts}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_final_once_the_aggregates_have_changed_its_query() {
    for mode in MODES {
        let world = World::new(mode, 0, &[1, 8]);
        let edge = |id, host: &str| (aggregate(id, "availability_zone", "edge"), vec![host.into()]);
        world.state().aggregates.push(edge(1, "h0"));
        let worker = worker(&world).await;
        world.state().aggregates.push(edge(2, "h1"));
        let request = Request { availability_zone: Some("edge".into()), ..boot(1, 4) };
        assert_eq!(place(&worker, request).await, Ok(vec!["h1".into()]), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_stops_counting_when_it_lands_or_is_deleted_or_times_out() {
    for (mode, ending) in MODES.into_iter().flat_map(|mode| ["lands", "is deleted", "times out"].map(|end| (mode, end)))
    {
        let world = World::new(mode, 0, &[8]);
        let worker = worker(&world).await;
        let request = boot(1, 2);
        place(&worker, request.clone()).await.unwrap();
        assert_eq!(worker.snapshot().await.hosts()[0].node.vcpus_used, 2);
        match ending {
            "lands" => world.state().landed.extend(instances(&request)),
            "is deleted" => world.state().delete(instances(&request)[0]),
            _ => {
                tokio::time::sleep(Settings::default().claim_timeout - Duration::from_secs(1)).await;
                worker.refresh(Refresh::Incremental).await.unwrap();
                assert_eq!(worker.counts().claims_in_flight, 1);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        worker.refresh(Refresh::Incremental).await.unwrap();
        let fleet = worker.snapshot().await;
        let expected = if ending == "lands" { 2 } else { 0 };
        assert_eq!((fleet.claims_in_flight(), fleet.hosts()[0].node.vcpus_used), (0, expected), "{mode:?} {ending}");
    }
}

fn aggregate(id: i64, key: &str, value: impl ToString) -> Aggregate {
    let metadata = BTreeMap::from([(key.to_owned(), value.to_string())]);
    Aggregate { id, uuid: Uuid::from_u128(id as u128), name: id.to_string(), metadata }
}

#[tokio::test(start_paused = true)]
async fn only_news_of_a_proposals_own_hosts_overturns_it() {
    let elsewhere: fn(&mut State) =
        |state| state.aggregates = vec![(aggregate(1, "cpu_weight_multiplier", 100), vec!["h4".into()])];
    let here: fn(&mut State) =
        |state| state.aggregates = vec![(aggregate(1, "cpu_weight_multiplier", -1), vec!["h0".into()])];
    for mode in MODES {
        for (host, churn, is_overturned) in [("h4", elsewhere, false), ("h0", here, true)] {
            let world = World::new(mode, 0, &[50, 40, 30, 20, 10]);
            world.state().aggregates = vec![(aggregate(1, "cpu_weight_multiplier", 1), vec![host.into()])];
            let worker = worker(&world).await;
            // Either change would make a second decision choose another host.
            world.state().churn = Some(churn);
            let hosts = place(&worker, boot(1, 1)).await.unwrap();
            assert_eq!(hosts != ["h0".into()], is_overturned, "{mode:?}");
        }
    }
}
