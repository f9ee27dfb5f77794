"""Three workers under more requests than their cloud has room for, while one of them is killed."""

import re
import uuid
from collections import Counter

from lab.process import wait_until

REQUESTS = 5000
HOSTS, ROOM = 40, 100
CLOUD = f"hosts: [{{name: h, count: {HOSTS}, vcpus: 32, memory: {ROOM}GiB, disk: 1TiB}}]"


def test_each_request_is_answered_and_no_host_is_overfilled(site, plain):
    victim, *others = site.serve(CLOUD, 3)
    instances = [str(uuid.uuid4()) for _ in range(REQUESTS)]
    sent = {plain.send({"vcpus": 1, "memory": "1GiB", "instances": [i]}): i for i in instances}

    wait_until(lambda: plain.listen() > REQUESTS // 5, "a fifth of the answers")
    victim.kill()
    first_life = victim.log()
    assert plain.backlog("scheduler") > 0, "the kill came too late to prove anything"
    victim.start()
    wait_until(lambda: plain.listen() == REQUESTS, "the answers")
    # A worker gives back what it has not begun, so the last to stop must see the queue empty.
    assert [worker.stop() for worker in others] == [0, 0]
    plain.wait(plain.send({"action": "catalog"}))
    assert victim.stop() == 0
    assert plain.backlog("scheduler") == 0
    while plain.backlog(plain.queue) or len(plain.replies) < plain.listen():
        pass

    answers = {sent[key]: replies for key, replies in plain.replies.items() if key in sent}
    assert all(reply == first for first, *others in answers.values() for reply in others)
    logs = [first_life, victim.log(), *(worker.log() for worker in others)]
    served = [set(re.findall(r"[0-9a-f-]{36}", log)) & set(instances) for log in logs]
    assert all(served), "a worker was not used"
    assert answers.keys() == set(instances)

    stays = site.stays()
    assert Counter(stay["host"] for stay in stays) == {f"h-{n + 1}": ROOM for n in range(HOSTS)}
    ledger = {stay["instance"]: stay["host"] for stay in stays}
    for instance, [reply, *_] in answers.items():
        if "error" in reply:
            assert (reply["error"]["type"], ledger.get(instance)) == ("NoValidHost", None)
        else:
            assert ledger[instance] == reply["placements"][0]["host"]
