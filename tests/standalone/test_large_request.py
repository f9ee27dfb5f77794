"""A worker that is busy with one large request stays alive to everyone who asks."""

from standalone import large_call

HOSTS = 10_000
#: Seconds that a request must last for its heartbeats to show anything.
LONG_ENOUGH = 6


def test_health_checks_and_heartbeats_go_on_during_a_large_request(site, plain):
    worker = large_call.serve(site, HOSTS)
    # The request grows until it is slow enough, whatever the build and the machine.
    for count in (100, 200, 400, 800, 1600, 3200, 6400, HOSTS):
        watched = large_call.watch(worker, plain, count, "anti-affinity")
        assert len(set(watched.hosts)) == count
        if watched.took >= LONG_ENOUGH:
            break

    assert watched.took >= LONG_ENOUGH, "no request was slow enough to show anything"
    # A worker that stalls is silent for nearly all of the time.
    assert watched.longest_silence(watched.heartbeats) < watched.took / 2
    assert watched.longest_silence(watched.health_checks) < watched.took / 2
