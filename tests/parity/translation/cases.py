"""Puts each generated call to Nova and to the driver, and gives both outcomes in one form."""

import contextlib
import copy
import datetime
import json
import tempfile
from pathlib import Path
from random import Random
from typing import Any

from nova import exception, objects, rpc
from oslo_messaging._drivers import common
from oslo_serialization import jsonutils
from oslo_utils import timeutils

from lab.driver import ask_driver
from parity.translation import generate
from parity.translation.reference import RELEASE, Reference

SERIALIZER = objects.base.NovaObjectSerializer()


def on_the_wire(value: object) -> Any:
    return json.loads(jsonutils.dumps(SERIALIZER.serialize_entity(None, value)))


def described(error: Any) -> dict[str, Any]:
    """What Nova's callers use of an exception."""
    if not isinstance(error, exception.NovaException):
        return {"class": type(error).__name__, "message": str(error)}
    name = type(error).__name__.removesuffix("_Remote")
    return {"class": name, "message": error.format_message(), "code": error.kwargs["code"]}


def ask_nova(nova: Reference, args: Any, selections: Any) -> dict[str, Any]:
    try:
        outcome = nova.select_destinations(args, selections)
    except exception.NovaException as error:
        return {"failure": described(error)}
    return {**vars(outcome), "reply": on_the_wire(outcome.reply)}


def generated_case(rng: Random, nova: Reference) -> dict[str, Any]:
    spec = generate.request_spec(rng, nova.context)
    args = generate.call_args(rng, spec)
    networks = (
        spec.requested_networks if "requested_networks" in spec and "spec_obj" in args else []
    )
    routed = [it for it in networks if it.network_id == generate.ROUTED_NETWORK]
    options = [name for name in generate.OPTIONS if rng.random() < 0.4]
    if "spec_obj" not in args:
        # Nova fails on a field that version 4.0 cannot carry.
        options = [name for name in options if name != "query_placement_for_image_type_support"]
    return {
        "args": on_the_wire(args),
        "release": RELEASE,
        "oldest_compute": rng.choice([72, 73, 74]),
        "options": options,
        "aggregates": generate.AGGREGATES,
        "cells": generate.CELLS,
        "nodes": generate.NODES,
        "remote_managed_port": any(it.port_id == generate.REMOTE_PORT for it in networks),
        "segment_aggregates": [[generate.SEGMENT_AGGREGATE] for _ in routed],
        "selections": generate.selections(rng),
        "service": nova.service,
    }


def outcomes(nova: Reference, case: dict[str, Any], answer: Any, resend: bool) -> dict[str, Any]:
    line = {"question": copy.deepcopy(case), "answer": answer}
    ours = copy.deepcopy(answer)
    nova.configure(case["options"], case["oldest_compute"])
    theirs = ask_nova(nova, case["args"], case["selections"])
    theirs["service_created"] = nova.service_created
    if "failure" in ours:
        failure = json.dumps(ours["failure"])
        rebuilt = common.deserialize_remote_exception(failure, rpc.get_allowed_exmods())
        ours["failure"] = described(rebuilt)
    else:
        ours["reply"] = on_the_wire(SERIALIZER.deserialize_entity(nova.context, ours["reply"]))
        if resend:
            ours["resent"] = ask_nova(nova, ours["args"], case["selections"])
    both = json.loads(json.dumps({"nova": theirs, "ours": ours}))
    return {"args": case["args"], "line": line, **both}


def run(count: int, seed: int) -> list[dict[str, Any]]:
    # The time and the databases' paths get into the calls, which must be the same in every run.
    timeutils.set_time_override(datetime.datetime(2024, 1, 1))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        nova = Reference(Path())
        cases = [generated_case(Random(f"{seed}/{number}"), nova) for number in range(count)]
        pairs = enumerate(zip(cases, ask_driver("translation", cases), strict=True))
        return [outcomes(nova, *pair, resend=number % 4 == 0) for number, pair in pairs]
