//! A worker is killed at each await of a request in turn, and the broker gives its message to another.

use std::collections::BTreeSet;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;

use super::world::Life;
use super::*;
use crate::model::{CallId, CallKind, Caller};
use crate::scheduler::Slot;

const SEEDS: u64 = 4;

struct Delivery {
    is_redelivered: bool,
}

impl Slot for Delivery {
    fn may_be_repeat(&self) -> bool {
        self.is_redelivered
    }
}

/// A request, and the answers that have reached its caller: the nodes, or `None` for a refusal.
struct Call {
    request: Arc<Request>,
    answers: Mutex<Vec<Option<Vec<Uuid>>>>,
}

impl Call {
    fn new(request: Request) -> Self {
        Self { request: Arc::new(request), answers: Mutex::default() }
    }

    /// What a worker does with one delivery. It ends with the acknowledgement. Returns whether it inherited.
    async fn serve(&self, worker: &Arc<Scheduler>, is_redelivered: bool) -> bool {
        let content = format!("{:?}", self.request.instance_uuids);
        let id = CallId::new(CallKind::Oslo { began: None }, "", &content, Default::default());
        let caller = Arc::new(Caller { call: Some(id), ..Caller::default() });
        let outcome = worker.select(self.request.clone(), caller, &Delivery { is_redelivered }).await;
        let answer = match outcome.result {
            Ok(mut placed) => {
                placed.keep();
                Some(placed.selections.iter().map(|hosts| hosts[0].node_uuid).collect())
            }
            Err(Fault::NoValidHost(_)) => None,
            Err(fault) => panic!("{fault}"),
        };
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.answers.lock().push(answer);
        tokio::time::sleep(Duration::from_millis(1)).await;
        outcome.is_inherited
    }

    /// The same on a new worker that is killed after so many steps. `None` if that came before the acknowledgement.
    async fn serve_for(&self, world: &World, steps: i64, is_redelivered: bool) -> Option<bool> {
        let life = Life::endless();
        let worker = worker(&world.seen_during(&life)).await;
        life.end_after(steps);
        let mut serving = std::pin::pin!(self.serve(&worker, is_redelivered));
        let stepwise = std::future::poll_fn(|cx| if life.step() { serving.as_mut().poll(cx) } else { Poll::Pending });
        life.ended.run_until_cancelled(stepwise).await
    }

    /// Kills the first worker after `steps`, and the next ones after `later_steps`. Returns `None` if the first
    /// lived, and else whether the last inherited.
    async fn serve_with_kills(&self, world: &World, steps: i64, later_steps: i64) -> Option<bool> {
        if self.serve_for(world, steps, false).await.is_some() {
            return None;
        }
        match self.serve_for(world, later_steps, true).await {
            None => self.serve_for(world, i64::MAX, true).await,
            served => served,
        }
    }

    /// Checks that the ledger has what the caller was told, beside `source`, and returns the nodes.
    fn assert_kept(&self, world: &World, source: Option<Uuid>) -> Vec<Uuid> {
        let answers = self.answers.lock();
        let first = answers.first().expect("the call has no answer");
        assert!(answers.iter().all(|answer| answer == first), "the answers differ: {answers:?}");
        let nodes = first.clone().unwrap_or_default();
        for (index, instance) in instances(&self.request).into_iter().enumerate() {
            let held: BTreeSet<Uuid> = world.state().held_by(instance).into_keys().collect();
            assert_eq!(held, nodes.get(index).copied().into_iter().chain(source).collect());
        }
        nodes
    }
}

/// Runs `case` with a kill after 0 steps, 1 step and so on, until the first worker lives. A case returns what
/// [`Call::serve_with_kills`] did. Gives the number of runs in which claims were inherited.
fn at_every_await(vcpus: &[i64], case: impl AsyncFn(&Arc<World>, i64, i64) -> Option<bool>) -> usize {
    let mut inherited = 0;
    for (mode, seed) in MODES.into_iter().flat_map(|mode| (0..SEEDS).map(move |seed| (mode, seed))) {
        for steps in 0.. {
            println!("{mode:?}, seed {seed}, killed after {steps} steps");
            // With every other seed, the worker that inherits is killed as well.
            let later_steps =
                if seed % 2 == 0 { i64::MAX } else { fastrand::Rng::with_seed(seed + steps as u64).i64(0..25) };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            match runtime.unwrap().block_on(case(&World::new(mode, seed, vcpus), steps, later_steps)) {
                Some(has_inherited) => inherited += usize::from(has_inherited),
                None if steps > 5 => break,
                None => panic!("a request has more awaits than {steps}"),
            }
        }
    }
    inherited
}

/// Lets the writes of a killed worker land, and every undo end.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(100)).await;
}

#[test]
fn a_boot_and_a_batch_are_placed_once_even_in_the_last_room() {
    for (vcpus, count) in [(&[8, 8, 8][..], 1), (&[8, 8, 8], 5), (&[2], 1), (&[2, 4], 3)] {
        let inherited = at_every_await(vcpus, async |world, steps, later_steps| {
            let call = Call::new(boot(count, 2));
            let ending = call.serve_with_kills(world, steps, later_steps).await;
            settle().await;
            assert_eq!(call.assert_kept(world, None).len(), count);
            ending
        });
        assert!(inherited > 20, "{inherited}");
    }
}

#[test]
fn a_refusal_claims_nothing() {
    let inherited = at_every_await(&[2, 2], async |world, steps, later_steps| {
        let call = Call::new(boot(3, 2));
        let ending = call.serve_with_kills(world, steps, later_steps).await;
        settle().await;
        assert!(call.assert_kept(world, None).is_empty());
        ending
    });
    assert_eq!(inherited, 0);
}

#[test]
fn an_evacuation_keeps_its_source_and_a_move_has_none() {
    for is_evacuation in [true, false] {
        let inherited = at_every_await(&[16, 8, 8], async |world, steps, later_steps| {
            let request = boot(1, 2);
            let (instance, source) = (instances(&request)[0], world.state().nodes["h0"].uuid);
            assert_eq!(place(&worker(world).await, request.clone()).await.unwrap(), ["h0".into()]);
            // Before any other move, the conductor hands the source to the migration.
            if !is_evacuation {
                world.state().delete(instance);
            }
            let call = Call::new(Request { ignore_hosts: vec!["h0".into()], ..request });
            let ending = call.serve_with_kills(world, steps, later_steps).await;
            settle().await;
            assert!(matches!(call.assert_kept(world, is_evacuation.then_some(source))[..], [node] if node != source));
            ending
        });
        assert!(inherited > 20, "{inherited}");
    }
}

#[test]
fn a_group_holds_when_one_of_its_racing_members_or_both_lose_their_workers() {
    for policy in [GroupRule::AntiAffinity { max_per_host: 1 }, GroupRule::Affinity] {
        for kills_both in [false, true] {
            // Anti-affine members both want h0. Of affine ones, the rival may not have it.
            let inherited = at_every_await(&[32, 8, 8], async |world, steps, later_steps| {
                let ignore_hosts = Vec::from_iter((policy == GroupRule::Affinity).then(|| "h0".to_owned()));
                let ours = Call::new(in_group(world, 1, policy, boot(1, 2)));
                let rival = Call::new(in_group(world, 1, policy, Request { ignore_hosts, ..boot(1, 2) }));
                let (ending, _) = tokio::join!(
                    ours.serve_with_kills(world, steps, later_steps),
                    rival.serve_with_kills(world, if kills_both { steps } else { i64::MAX }, i64::MAX),
                );
                settle().await;
                let nodes = [ours.assert_kept(world, None), rival.assert_kept(world, None)].concat();
                match (policy, &nodes[..]) {
                    (GroupRule::Affinity, [_]) => {}
                    (_, [one, other]) => assert_eq!(one == other, policy == GroupRule::Affinity),
                    _ => panic!("a member was refused: {nodes:?}"),
                }
                ending
            });
            assert!(inherited > 20, "{inherited}");
        }
    }
}

#[test]
fn anti_affine_members_that_are_evacuated_together_stay_apart() {
    at_every_await(&[8, 8, 32, 8], async |world, steps, later_steps| {
        let (policy, mut calls) = (GroupRule::AntiAffinity { max_per_host: 1 }, Vec::new());
        for source in ["h0", "h1"] {
            // Placed outside the group, its generation is what a Python scheduler leaves.
            let request = boot(1, 2);
            place(&worker(world).await, Request { force_hosts: vec![source.into()], ..request.clone() }).await.unwrap();
            let evacuation = Request { ignore_hosts: vec!["h0".into(), "h1".into()], ..request };
            calls.push((Call::new(in_group(world, 1, policy, evacuation)), world.state().nodes[source].uuid));
        }
        let (ending, _) = tokio::join!(
            calls[0].0.serve_with_kills(world, steps, later_steps),
            calls[1].0.serve_for(world, i64::MAX, false)
        );
        settle().await;
        let nodes: BTreeSet<_> =
            calls.iter().flat_map(|(call, source)| call.assert_kept(world, Some(*source))).collect();
        assert_eq!(nodes.len(), 2);
        ending
    });
}

#[test]
fn a_message_that_is_published_twice_is_placed_once() {
    for (vcpus, policy) in [(&[8, 8, 8][..], None), (&[2, 2], None), (&[8, 8], Some(GroupRule::Affinity))] {
        at_every_await(vcpus, async |world, steps, later_steps| {
            let call = Call::new(policy.into_iter().fold(boot(2, 2), |it, policy| in_group(world, 1, policy, it)));
            let (ending, _) =
                tokio::join!(call.serve_with_kills(world, steps, later_steps), call.serve_for(world, i64::MAX, false));
            settle().await;
            assert_eq!(call.assert_kept(world, None).len(), 2);
            assert!(call.answers.lock().len() >= 2);
            ending
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_could_not_deliver_its_answer_spares_the_claims_that_another_has_answered_with() {
    for mode in MODES {
        let world = World::new(mode, 0, &[8, 8]);
        let (call, workers) = (Call::new(boot(2, 2)), workers(&world, 2).await);
        let mut placed = workers[0].select(call.request.clone(), Arc::default(), &()).await.result.unwrap();
        placed.keep();
        assert!(call.serve(&workers[1], true).await);
        placed.revoke_now("the answer could not be delivered").await;
        assert_eq!(call.assert_kept(&world, None).len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_the_ledger_takes_nothing_from_the_wait_for_a_rivals_undo() {
    // The rival undoes its claim after three looks. One that never does is dead, and the inherited claim gives way.
    for (raced_looks, is_inherited) in [(3, true), (u32::MAX, false)] {
        let world = World::new(Mode::Mirror, 0, &[8]);
        let (call, workers) = (Call::new(boot(1, 2)), workers(&world, 2).await);
        call.serve(&workers[0], false).await;
        (world.state().failing_looks_back, world.state().raced_looks) = (15, raced_looks);
        assert_eq!(call.serve(&workers[1], true).await, is_inherited);
        assert_eq!(call.assert_kept(&world, None).len(), 1);
    }
}
