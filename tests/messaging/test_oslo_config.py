"""Configuration files and transport URLs mean to novasched what they mean to oslo's libraries."""

import json
import os
import random
import subprocess

import oslo_messaging
import pytest
from oslo_config import cfg

from lab.driver import driver_binary

KINDS = {
    "string": cfg.StrOpt,
    "boolean": cfg.BoolOpt,
    "integer": cfg.IntOpt,
    "float": cfg.FloatOpt,
    "list": cfg.ListOpt,
    "multi": cfg.MultiStrOpt,
}
WANTED = [
    {"section": section, "key": kind, "kind": kind, "former": former}
    for kind in KINDS
    for section, former in (
        ("DEFAULT", []),
        ("group", [("group", f"old_{kind}"), ("other", kind)]),
    )
]
# oslo.config substitutes any registered option and we any that is set, so these are both.
BASE = "[DEFAULT]\nword = top\nnumber = 4\n[group]\nword = in-$number\n"

HEADINGS = ["[DEFAULT]", "[default]", "[group]", "[GROUP]", "[group] ", "[other]", "[ group ]"]
VALUES = [
    *["", "a", "a b", "é\u00a0", "a=b:c", "a # b", "a;b", "a\\n", "%(a)s", "a\x1c", "a\x0cb"],
    *['"a"', "'a'", '"', '""', "\"a'", '" a "', '"a","b"', "\"'a'\"", '" 1 "'],
    *["true", "False", "ON", "no", "1", "0", "y", "-7", "+7", "007", "1_000", "1__0", "_1", "0x1"],
    *["1.5", ".5", "5.", "1e3", "1_0.2_5", "1._5", "1,5"],
    *["a,b", " a , b ,, ", "a,,b", ",", ",a", "a, ,"],
    *["$word", "${word}x", "$word.x", "${group.word}", "$group.word/", "$number", "$missing"],
    *["$$word", "\\$word", "$\\$word", "$$$word", "$1", "a$", "${word", "${}", "$WORD", "$é"],
]
CONTINUATIONS = ["  more", "\tb, c", " # kept", "  'q'", " $word", " \u00a0x"]
ODD_LINES = ["", "  ", "# c", ";c", "#", "\x0c", "unknown = $missing"]
BROKEN_LINES = ["[", "[]", "[group] # c", "no separator", "= v", "\n indented = 1"]


def ask(questions, env=None):
    done = subprocess.run(
        [driver_binary(), "conf"],
        input="".join(json.dumps(question) + "\n" for question in questions),
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        check=True,
    )
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def ask_about_files(cases, env=None):
    paths = ([str(path) for path in case] for case in cases)
    return ask([{"options": {"paths": each, "wanted": WANTED}} for each in paths], env)


def oslo_reads(paths):
    conf = cfg.ConfigOpts()
    conf.register_opts([cfg.StrOpt("word"), cfg.StrOpt("number")])
    conf.register_opt(cfg.StrOpt("word"), "group")
    for wanted in WANTED:
        former = [cfg.DeprecatedOpt(key, section) for section, key in wanted["former"]]
        group = None if wanted["section"] == "DEFAULT" else wanted["section"]
        conf.register_opt(KINDS[wanted["kind"]](wanted["key"], deprecated_opts=former), group)
    args = [f"--config-{'dir' if path.suffix == '.d' else 'file'}={path}" for path in paths]
    try:
        conf(args, default_config_files=[], default_config_dirs=[])
    except cfg.Error:
        return "error"

    def read(section, key, kind, **_):
        try:
            value = (conf if section == "DEFAULT" else conf[section])[key]
        except cfg.Error:
            return "error"
        return None if kind == "multi" and not value else value

    return [read(**wanted) for wanted in WANTED]


def generated_file(rng):
    lines = [rng.choice(HEADINGS)] if rng.random() < 0.99 else []
    for _ in range(rng.randrange(14)):
        key = rng.choice(["", "", "old_"]) + rng.choice([*KINDS, "String"])
        assignment = key + rng.choice(["=", " = ", ":", "\t: "]) + rng.choice(VALUES)
        continued = f"{assignment}\n{rng.choice(CONTINUATIONS)}"
        kinds = [[assignment], [continued], HEADINGS, ODD_LINES, BROKEN_LINES]
        lines.append(rng.choice(rng.choices(kinds, [60, 10, 15, 14, 0.5])[0]))
    text = "\n".join(lines) + rng.choice(["", "\n"])
    return text.replace("\n", rng.choice(["\n", "\n", "\r\n", "\r"])).encode()


@pytest.fixture
def base(tmp_path):
    path = tmp_path / "base.conf"
    path.write_text(BASE)
    return path


def test_every_awkward_value_as_every_type(base, tmp_path):
    cases = []
    for number, value in enumerate(VALUES):
        cases.append([base, tmp_path / f"{number}.conf"])
        body = "".join(f"{kind} = {value}\n" for kind in KINDS)
        cases[-1][1].write_bytes(f"[DEFAULT]\n{body}[group]\n{body}".encode())
    for value, case, ours in zip(VALUES, cases, ask_about_files(cases), strict=True):
        assert ours == oslo_reads(case), value


def test_generated_files_and_directories(base, tmp_path):
    rng = random.Random(1)
    cases = []
    for number in range(400):
        folder, file = tmp_path / f"{number}.d", tmp_path / f"{number}.conf"
        folder.mkdir()
        names = rng.sample(["10.conf", "9.conf", "B.conf", "a.conf", ".a.conf", "a.conf~"], 3)
        for path in (file, *(folder / name for name in names)):
            path.write_bytes(generated_file(rng))
        cases.append([base, *rng.sample([folder, file], 2)])
    cases += [[tmp_path / "missing.conf"], [base, tmp_path / "missing.d"]]
    (tmp_path / "unreadable.d").touch()
    cases.append([base, tmp_path / "unreadable.d"])
    answers = ask_about_files(cases)
    for case, ours in zip(cases, answers, strict=True):
        assert ours == oslo_reads(case), case
    assert 20 < answers.count("error") < 150


def test_the_environment_beats_files_under_current_names_only(base, monkeypatch):
    base.write_text(BASE + "string = file\ninteger = 1\nfloat = 2\n")
    env = {
        "OS_GROUP__STRING": '"$word"',
        "OS_GROUP__OLD_INTEGER": "5",
        "OS_GROUP__FLOAT": "",
        "OS_DEFAULT__NUMBER": "9",
        "OS_DEFAULT__LIST": "a, b",
        "OS_DEFAULT__BOOLEAN": "perhaps",
    }
    [ours] = ask_about_files([[base]], env)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert ours == oslo_reads([base])
    assert '"in-9"' in ours


def test_transport_urls():
    rng = random.Random(1)
    logins = ["", "u@", "u:p@", "u%40x:p%2C%2F@", "u:p@ss@", "u:a:b+c@", "u:%zz@", "u:%C3%A9@"]
    addresses = ["h", "Host.example:1", "10.0.0.1:5671", "a_b-c"]
    paths = ["", "/", "//", "/%2F", "/nova", "/a/b", "/a%20b+c"]
    queries = ["", "?ssl=true", "?ssl=1&ssl_ca_file=/a%20b+c", "?ssl="]
    urls = ["rabbit://u:p@[fd00::1]:5671/v", "rabbit://[::1]"]
    for _ in range(300):
        nodes = [rng.choice(logins) + rng.choice(addresses) for _ in range(rng.randint(1, 3))]
        urls.append(f"rabbit://{','.join(nodes)}{rng.choice(paths)}{rng.choice(queries)}")
    for url, ours in zip(urls, ask({"url": url} for url in urls), strict=True):
        theirs = oslo_messaging.TransportURL.parse(cfg.ConfigOpts(), url)
        assert ours == {
            "nodes": [
                [
                    host.hostname,
                    host.port or 5672,
                    host.username or "guest",
                    host.password or "guest",
                ]
                for host in theirs.hosts
            ],
            "vhost": theirs.virtual_host or "/",
            "query": [list(pair) for pair in theirs.query.items()],
        }, url
