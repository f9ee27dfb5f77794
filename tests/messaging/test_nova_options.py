"""Every option and flag that novasched reads, held against Nova 34's own definitions.

Our side is what the reading code asks for. nova-scheduler converts every option when it starts, so
it starts on the values that an option's type accepts.
"""

import json
import os
import re
import subprocess
import sys

import pytest

from lab import conf
from lab.driver import ask_driver
from lab.process import ROOT, novasched_binary, run

KEYSTONE = {"auth_url": "http://keystone.invalid"}
PASSWORD = KEYSTONE | {"auth_type": "password", "username": "nova", "password": "x"}
LOGINS = [
    PASSWORD | {"user_domain_name": "d"},
    PASSWORD | {"default_domain_name": "d", "project_name": "p"},
    KEYSTONE
    | {"auth_type": "v3applicationcredential", "user_id": "u"}
    | {"application_credential_name": "a", "application_credential_secret": "s"},
    {"auth_type": "admin_token", "token": "t", "endpoint": "http://service.invalid"},
]
BLAZAR = "blazarnova.scheduler.filters.blazar_filter.BlazarFilter"
#: Turns on whatever leads to further options.
EVERYTHING = {
    "DEFAULT": {"use_syslog": True},
    "api_database": {"connection": "mysql+pymysql://db.invalid/api"},
    "database": {"connection": "mysql+pymysql://db.invalid/cell0"},
    "filter_scheduler": {
        "available_filters": conf.Repeated(["nova.scheduler.filters.all_filters", BLAZAR]),
        "enabled_filters": "BlazarFilter",
        "aggregate_image_properties_isolation_namespace": "hw",
    },
    "oslo_messaging_notifications": {"driver": "messagingv2"},
    "oslo_messaging_rabbit": {"ssl": True, "use_queue_manager": True},
    "notifications": {"notification_format": "both"},
    "scheduler": {"discover_hosts_in_cells_interval": 5},
    "service_user": {"send_service_user_token": True},
}
BASES = [
    conf.merged(EVERYTHING, dict.fromkeys(["placement", "neutron", "service_user"], login))
    for login in LOGINS
]
LEAST = {key: BASES[0][key] for key in ("api_database", "database", "placement")}

#: We read these and Nova 34 has none of them, so no value of theirs may stop us.
NOT_NOVAS = {
    ("scheduler", "query_placement_for_availability_zone"),
    # keystoneauth's options for an endpoint, which this section does not need.
    *(("service_user", key) for key in ("endpoint_override", "region_name", "valid_interfaces")),
    *(("service_user", key) for key in ("service_name", "service_type")),
}
#: `admin_token`'s old name for `endpoint`.
FORMER_AND_UNREAD = {"url"}
#: Nova's default depends on its release, so it is chosen once that is known.
DEFAULT_COMES_LATER = {f"initial_{kind}_allocation_ratio" for kind in ("cpu", "ram", "disk")}
#: The program's name, which is not nova-scheduler here.
DEFAULT_IS_THE_ORACLES = {"processname"}

NEEDED_TO_LOG_IN = """application_credential_name application_credential_secret password token
    user_domain_name username"""
#: Values that an option's type accepts, and on which Nova then stops or cannot schedule.
FATAL_TO_NOVA_TOO = {
    ("DEFAULT", "executor_thread_pool_size"): ["-1", "0", f"{-(10**30)}"],
    ("DEFAULT", "transport_url"): ["odd"],
    ("api_database", "connection"): ["", "odd"],
    ("database", "connection"): ["", "odd"],
    ("filter_scheduler", "available_filters"): ["", "odd"],
    ("filter_scheduler", "enabled_filters"): ["odd", "odd,,odder"],
    ("filter_scheduler", "weight_classes"): ["odd", "odd,,odder"],
    ("oslo_messaging_notifications", "transport_url"): ["odd"],
    ("oslo_messaging_rabbit", "rabbit_stream_fanout"): ["true"],
    ("placement", "auth_section"): ["odd"],
    ("placement", "auth_type"): ["", "odd"],
    ("placement", "auth_url"): ["", "odd"],
    ("placement", "endpoint_override"): ["odd"],
    ("placement", "project_name"): ["odd"],
    ("placement", "timeout"): ["-1", "1e200", "inf", "nan"],
    **{("placement", key): [""] for key in NEEDED_TO_LOG_IN.split()},
    ("placement", "endpoint"): ["", "odd"],
}


def is_a_documented_refusal(key, text):
    if key.endswith("weight_multiplier") or key == "weight_of_unavailable":
        return text in ("1e200", "inf", "nan")
    return (key, text) in [
        ("servicegroup_driver", "mc"),
        ("kombu_compression", "odd"),
        ("ssl_enforce_fips_mode", "true"),
    ]


def oracle(what, given=None):
    done = subprocess.run(
        [sys.executable, "-m", "messaging.nova_options", what],
        input=json.dumps(given),
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def read(configs):
    return ask_driver("conf", ({"worker": conf.render(config)} for config in configs))


def having(base, place, value):
    return conf.merged(base, {place[0]: {place[1]: value}})


@pytest.fixture(scope="module")
def nova():
    return oracle("options")


@pytest.fixture(scope="module")
def theirs(nova):
    for option in nova["options"]:
        option["former"] = [old for old in option["former"] if old[1] not in FORMER_AND_UNREAD]
    return {tuple(option["place"]): option for option in nova["options"]}


@pytest.fixture(scope="module")
def ours():
    """What is asked for outside our own section, each with a file on which it is."""
    found = {}
    asked = ask_driver("conf", ({"asked": conf.render(base)} for base in BASES))
    for base, options, reading in zip(BASES, asked, read(BASES), strict=True):
        assert reading["errors"] == reading["warnings"] == []
        for option in options:
            found.setdefault(tuple(option["place"]), option | {"base": base})
    return {place: option for place, option in found.items() if place[0] != "novasched"}


@pytest.fixture(scope="module")
def shared(ours, theirs):
    return [(place, ours[place], theirs[place]) for place in ours if place in theirs]


def test_names_and_types_are_novas(ours, theirs, shared):
    assert ours.keys() - theirs.keys() == NOT_NOVAS
    assert [place for place, our, their in shared if our["kind"] != their["kind"]] == []


def test_no_option_of_the_scheduler_is_overlooked(ours, theirs):
    unread = {key for section, key in theirs.keys() - ours.keys() if "scheduler" in section}
    assert unread == {"workers", "track_instance_changes"}


def test_former_names_are_novas(shared):
    def names(option):
        return {(section, key.replace("-", "_")) for section, key in option["former"]}

    assert {place: names(our) for place, our, _ in shared} == {
        place: names(their) for place, _, their in shared
    }


def test_each_former_name_is_read(shared):
    cases = [
        (our["base"], place, former) for place, our, their in shared for former in their["former"]
    ]
    # A value that cannot be expanded shows that it was looked at, whatever its type.
    configs = [having(having(base, place, None), old, "$nothing") for base, place, old in cases]
    assert len(cases) > 10
    for (_, _, (section, key)), reading in zip(cases, read(configs), strict=True):
        assert f"[{section}] {key}: holds `$`" in str(reading), key


def test_a_name_that_nova_has_dropped_yields_to_the_current_one_and_is_warned_of(ours):
    cases = [(place, our, old) for place, our in ours.items() for old in our["retired"]]
    assert cases
    for place, our, old in cases:
        value = our["base"].get(place[0], {}).get(place[1], "1")
        current, retired = having(our["base"], place, value), having(our["base"], place, None)
        now, then, both = read([current, having(retired, old, value), having(current, old, "$x")])
        # The log's file is the same, but Nova 34 would not open it.
        assert (
            then["result"].split("file_is_optional")[0]
            == now["result"].split("file_is_optional")[0]
        )
        assert (both["result"], both["warnings"]) == (now["result"], [])
        assert f"Write [{place[0]}] {place[1]}" in str(then["warnings"])


def test_defaults_are_novas(shared):
    configs = []
    for place, our, their in shared:
        base = LEAST if place[1] == "available_filters" else our["base"]
        default = conf.Repeated(their["default"]) if their["kind"] == "multi" else their["default"]
        configs += [having(base, place, None), having(base, place, default)]
    # Standalone, filters are added unless the option is set.
    readings = [re.sub(r"names_filters: \w+", "", str(each)) for each in read(configs)]

    both = zip(shared, readings[::2], readings[1::2], strict=True)
    differing = {place[1] for (place, *_), unset, explicit in both if unset != explicit}
    assert differing == DEFAULT_COMES_LATER | DEFAULT_IS_THE_ORACLES


@pytest.fixture(scope="module")
def trials(shared):
    cases = [
        (place, text, accepted, having(our["base"], place, text))
        for place, our, their in shared
        for text, accepted in their["accepts"].items()
    ]
    readings = read(config for *_, config in cases)
    return [(*case[:3], reading) for case, reading in zip(cases, readings, strict=True)]


def test_we_start_on_each_value_that_nova_starts_on(trials):
    refused = {
        (place, text)
        for place, text, accepted, reading in trials
        if accepted and reading["errors"] and not is_a_documented_refusal(place[1], text)
    }
    fatal = {(place, text) for place, texts in FATAL_TO_NOVA_TOO.items() for text in texts}
    assert sorted(refused ^ fatal) == []


def test_a_wrong_default_would_show(theirs, trials):
    """Each option that has a default changes what the driver prints."""
    outcomes = {}
    for place, _, _, reading in trials:
        if theirs[place]["default"] not in (None, "", []):
            outcomes.setdefault(place, set()).add(reading["result"] + str(reading["warnings"]))
    unseen = [key for (_, key), seen in outcomes.items() if len(seen) == 1]
    # That one shows in which filters may be enabled.
    assert unseen == ["available_filters"]


def test_no_value_outside_novas_choices_or_bounds_is_taken_in_silence(trials):
    silent = [
        (place, text)
        for place, text, accepted, reading in trials
        if text and not accepted and f"] {place[1]}: " not in str(reading)
    ]
    assert silent == []


def test_what_nova_does_not_read_cannot_stop_us():
    places = [*NOT_NOVAS, ("blazar:physical:host", "allow_preemptibles")]
    base = LEAST | {"service_user": BASES[0]["service_user"]}
    for place, reading in zip(places, read(having(base, it, "$odd") for it in places), strict=True):
        assert reading["errors"] == [], place


def test_each_option_of_the_broker_may_stand_in_its_url(theirs):
    keys = [key for section, key in theirs if section == "oslo_messaging_rabbit"]
    urls = [f"rabbit://broker.invalid/?{key}=1" for key in keys]
    readings = read(having(LEAST, ("DEFAULT", "transport_url"), url) for url in urls)
    assert [key for key, it in zip(keys, readings, strict=True) if "not an option" in str(it)] == []


def test_the_list_of_novas_names_is_current(nova):
    assert (ROOT / "src/config/nova_options.txt").read_text() == nova["names"]


def test_none_of_novas_options_is_called_unknown(theirs):
    [reading] = read([conf.merged(*({section: {key: ""}} for section, key in theirs))])
    assert reading["misspelt"] == reading["unknown"] == []


def test_flags_mean_what_they_mean_to_nova(nova, theirs, tmp_path):
    text = "[DEFAULT]\ndebug = true\nuse_syslog = true\nlog_file = file\nstate_path = /state\n"
    (file := tmp_path / "nova.conf").write_text(text)
    cases = [
        ["--debug", "--nodebug"],
        ["--nouse-json", "--use-json", "--use-json"],
        ["--log-file=a", "--log-file", "b"],
        ["--log-file="],
        ["--log-dir=$state_path/log"],
        ["--log-file"],
        ["--debug=true"],
        ["--no-debug"],
        ["-dd"],
        ["stray"],
    ]
    values = {"--config-file": str(file), "--config-dir": str(tmp_path)}
    for flag, takes_value in nova["flags"].items():
        value = [values.get(flag, "LOG_LOCAL3")] if takes_value else []
        if flag != "--shell_completion":
            cases.append([flag, *value])
            cases += [[flag[:length], *value] for length in range(3, len(flag))]
    # A file counts over the flags before it in Nova, so it comes first.
    cases = [["--config-file", str(file), *case] for case in cases]
    results = oracle("flags", cases)
    keys = sorted(results[0].keys() - {"config_file", "config_dir", "shell_completion"})
    options = [theirs["DEFAULT", key] for key in keys]
    wanted = [
        {"section": "DEFAULT", "key": key, "kind": option["kind"], "former": []}
        for key, option in zip(keys, options, strict=True)
    ]
    questions = ({"arguments": ["nova-scheduler", *case], "wanted": wanted} for case in cases)
    answers = ask_driver("conf", ({"flags": question} for question in questions))
    for case, their, our in zip(cases, results, answers, strict=True):
        if isinstance(our, list):
            filled = zip(keys, our, options, strict=True)
            our = {key: option["default"] if it is None else it for key, it, option in filled}
        expected = {key: their[key] for key in keys} if isinstance(their, dict) else their
        assert our == expected, case[2:]


def test_it_prints_its_completions_as_nova_does(tmp_path):
    (program := tmp_path / "nova-scheduler").symlink_to(novasched_binary())
    for shell in ("bash", "zsh"):
        script = run([program, "--shell_completion", shell])
        assert "nova-scheduler" in script
        assert "--use-syslog" in script
