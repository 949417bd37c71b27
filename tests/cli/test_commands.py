import json
from urllib.parse import urlsplit

import pytest

from tests.support.sample_server import PIXEL


@pytest.fixture
def sql(toolcrib, lab):
    return lambda query, *flags, **terminal: toolcrib("call", lab.url, "sql", f"query={query}", *flags, **terminal)


def listed(done):
    return {tool["name"]: tool for tool in json.loads(done.out)}


def test_toolsets_are_listed(toolcrib, hotel, config):
    names = ["admin", "booking-system", "hotel-management", "my-bookings"]
    assert toolcrib("toolsets", hotel.url).out.splitlines() == names
    assert json.loads(toolcrib("toolsets", hotel.url, "--json").out) == names
    file = config(db={"url": hotel.url, "toolsets": "admin"}, other={"command": "never-started"})
    rows = json.loads(toolcrib("toolsets", "--config", file, "--json").out)
    assert rows == [{"server": "db", "toolset": name} for name in names]


def test_tools_show_parameters_effect_and_auth(toolcrib, lab):
    done = toolcrib("tools", lab.url, *(f"--tool={name}" for name in ["insert", "shapes", "whoami", "tenant"]))
    assert (done.status, done.err) == (0, "")
    for text in [
        "insert  (writes)\n  The insert tool.\n    note  string  The note.\n",
        "    size   integer  The size. Default: 7.\n",
        "    ratio  number   The ratio. Optional.\n",
        "whoami  (read-only)\n  The whoami tool.\n  Token from: login\n  Withheld: It needs --token login=...\n\n",
        "  Secure parameters: tenant\n",
        "\n4 tools\n",
    ]:
        assert text in done.out


def test_tools_fit_the_terminal(toolcrib, hotel):
    lines = toolcrib("tools", hotel.url, columns=50).out.splitlines()
    assert 40 < max(map(len, lines)) <= 50


def test_tools_follow_the_selection_and_bindings(toolcrib, lab):
    flags = ["--toolset", "write", "--toolset", "private", "--read-only", "--bind", "guest=ana", "--json"]
    tools = listed(toolcrib("tools", lab.url, *flags))
    assert {name: tool["withheld"] for name, tool in tools.items()} == {
        "echo": False,
        "members-only": True,
        "whoami": True,
    }
    assert list(tools["echo"]["parameters"]["properties"]) == ["note"]


def test_values_take_their_parameters_types(toolcrib, lab):
    done = toolcrib("call", lab.url, "shapes", "list=[1,2]", 'map={"a":true}', "size=-3", "ratio=0.1", "--json")
    assert json.loads(done.out) == [{"list": [1, 2], "map": {"a": True}, "size": -3, "ratio": 0.1}]


@pytest.mark.parametrize("text", ["007", "null", "", "a=b", "[1]", "${HOME}", "Zürich", "--json"])
def test_text_stays_text(toolcrib, lab, text):
    assert json.loads(toolcrib("call", lab.url, "echo", f"guest={text}", "--json").out)[0]["guest"] == text


def test_rows_are_a_table_or_records_if_the_terminal_is_narrow(sql):
    query = (
        "SELECT * FROM (VALUES (1, '東京', 9.50, date '2030-01-02'), (20, 'Bern', NULL, NULL)) t(id, city, rate, day)"
    )
    assert sql(query, columns=80).out.splitlines() == [
        "id  city  rate  day",
        "--  ----  ----  ----------",
        " 1  東京  9.50  2030-01-02",
        "20  Bern  NULL  NULL",
        "",
        "2 rows",
    ]
    assert sql(query, columns=20).out.startswith("id    1\ncity  東京\nrate  9.50\nday   2030-01-02\n\nid    20\n")


def test_numbers_keep_every_digit(sql):
    numbers = ["9007199254740993", "123456789012345678901234567890", "1.10", "0.123456789012345678901234567890"]
    query = "SELECT " + ", ".join(f"{number} AS n{index}" for index, number in enumerate(numbers))
    assert list(json.loads(sql(query, "--json").out, parse_float=str, parse_int=str)[0].values()) == numbers
    assert sql(query).out.splitlines()[2].split() == numbers


@pytest.mark.parametrize("flags", [[], ["--json"], ["--text"]])
def test_control_characters_and_markup_are_shown_as_text(sql, flags):
    done = sql("SELECT chr(27) || '[2J' || chr(155) || chr(8238) || chr(13) || '[red]:smile:' AS \"a\x07\"", *flags)
    assert done.out.replace("\n", "").isprintable()
    assert "[red]:smile:" in done.out
    if flags == ["--json"]:
        assert json.loads(done.out) == [{"a\x07": "\x1b[2J\x9b\u202e\r[red]:smile:"}]


def test_database_error_is_one_harmless_line(sql):
    done = sql("SELECT (chr(27) || '[2J' || chr(10) || 'x')::int")
    assert (done.status, done.out) == (1, "")
    assert "invalid input syntax" in done.err
    assert done.err[:-1].isprintable()


def test_no_rows_is_a_success(toolcrib, lab):
    assert toolcrib("call", lab.url, "rows", "n=0").out == "Success. No rows were returned.\n"
    assert toolcrib("call", lab.url, "rows", "n=0", "--json").out == "[]\n"


def test_large_result_is_whole(toolcrib, lab):
    lines = toolcrib("call", lab.url, "rows", "n=20000", columns=80).out.splitlines()
    assert (len(lines), lines[-3:]) == (20_004, ["20000  row 20000", "", "20,000 rows"])


def test_credentials_come_from_the_environment(toolcrib, proxy, issuer, monkeypatch):
    monkeypatch.setenv("ID", issuer.token("ana"))
    monkeypatch.setenv("KEY", "k=1:2")
    done = toolcrib("call", proxy.url, "whoami", "--token", "login=${ID}", "--header", "X-Key: ${KEY}", "--json")
    assert json.loads(done.out) == [{"email": "ana"}]
    assert {seen.headers["x-key"] for seen in proxy.seen} == {"k=1:2"}
    assert json.loads(toolcrib("call", proxy.url, "pin", "--secure", "pin:=7", "--json").out) == [{"pin": 7}]


def test_lost_reply_to_a_write_has_its_own_status(toolcrib, proxy, notes):
    proxy.faults = ["lose-reply"]
    done = toolcrib("call", proxy.url, "insert", "note=once")
    assert (done.status, notes()) == (3, ["once"])
    assert "may have been applied" in done.err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("call URL rows n=1.5", 2, "'n' must be an integer."),
        ("call URL rows n=true", 2, "'n' must be an integer."),
        ("call URL rows n=9007199254740993", 2, "beyond 2^53"),
        ("call URL rows n:=x", 2, "'n' must be JSON."),
        ("call URL shapes list=1,2", 2, "a JSON array such as"),
        ("call URL shapes ratio=NaN", 2, "a number such as"),
        ("call URL rows n=1 n:=2", 2, "'n' is given twice."),
        ("call URL rows MARKER", 2, "must look like NAME=VALUE."),
        ("call URL rows", 2, "'rows' needs n=..."),
        ("call URL echo gest=a", 2, "Did you mean 'guest'?"),
        ("call URL rows n=1 --json --text", 2, "not both"),
        ("call URL rows n=1 --timeout 0", 2, "above 0"),
        ("call URL", 2, "Give a URL and a tool"),
        ("call URL row", 1, "Did you mean 'rows'?"),
        ("call URL wipe --toolset read", 1, "not among the tools"),
        ("call URL wipe --read-only", 1, "not among the tools"),
        ("call URL whoami", 1, "needs --token login=..."),
        ("call URL pin", 1, "needs --secure pin=..."),
        ("tools", 2, "either a URL or --config"),
        ("tools URL --config x", 2, "either a URL or --config"),
        ("call --config x URL rows", 2, "either a URL or --config"),
        ("tools --config x --toolset read", 2, "--toolset goes with a URL"),
        ("tools URL --server db", 2, "--server goes with --config"),
        ("tools URL --toolset=", 2, "'' is not a toolset name"),
        ("tools URL --toolset red", 1, "Did you mean 'read'?"),
        ("tools URL --tool=", 1, "--tool names ''"),
        ("tools URL --header MARKER", 2, "must look like NAME:VALUE."),
        ("tools URL --token login=${NOT_SET_ANYWHERE}", 2, "${NOT_SET_ANYWHERE} is not set."),
        ("serve URL --bind guest=", 2, "--bind gives 'guest' no value."),
        ("serve URL --bind gest=MARKER", 1, "--bind names 'gest'"),
        ("serve URL --bind n=MARKER", 2, "'n' must be an integer."),
        ("serve URL --http x", 2, "--http must be"),
    ],
)
def test_mistake_is_one_line_and_nothing_runs(toolcrib, proxy, line, status, message):
    done = toolcrib(*line.replace("URL", proxy.url).split())
    assert (done.status, done.out, done.err.count("\n"), proxy.calls) == (status, "", 1, [])
    assert message in done.err
    assert "MARKER" not in done.err


def test_port_in_use_is_an_error(toolcrib, lab):
    done = toolcrib("serve", lab.url, "--toolset", "read", "--http", urlsplit(lab.url).port)
    assert done.status == 1
    assert done.err.endswith("Address already in use.\n")


def test_config_file_stands_in_for_the_url(toolcrib, lab, config):
    db = {"url": lab.url, "toolsets": "private", "bound_params": {"guest": "${input:who}"}}
    flags = ["--config", config(db=db, gone={"command": "no-such-program-anywhere"}), "--json"]
    assert "Give it with --input." in toolcrib("tools", *flags).err
    flags += ["--input", "who=ana"]
    assert toolcrib("tools", *flags).status == 1
    partial = toolcrib("tools", *flags, "--allow-partial")
    assert (partial.status, list(listed(partial))) == (0, ["db_echo", "db_members-only", "db_whoami"])
    assert partial.err.count("Server 'gone'") == 1
    assert json.loads(toolcrib("call", *flags, "--server", "db", "echo").out)[0]["guest"] == "ana"


def test_other_servers_results_are_whole_text_rows_or_blocks(toolcrib, sample_http, config):
    call = ["call", "--config", config(s={"url": sample_http})]
    assert toolcrib(*call, "big", "size=60000").out == "x" * 60_000 + "\n"
    assert json.loads(toolcrib(*call, "big", "size=1", "--json").out) == [{"type": "text", "text": "x"}]
    assert json.loads(toolcrib(*call, "echo", "maybe:=null", "--json").out) == [{"maybe": None}]
    assert toolcrib(*call, "media").out.startswith("A dot.\n[image: ")
    assert json.loads(toolcrib(*call, "media", "--json").out)[1]["data"] == PIXEL


def test_other_servers_write_that_answers_in_words_is_a_success(toolcrib, sample_http, config):
    done = toolcrib("call", "--config", config(s={"url": sample_http}), "bare", "say=Saved.", "--json")
    assert (done.status, done.err) == (0, "")
    assert json.loads(done.out) == [{"type": "text", "text": "Saved."}]


def test_idempotency_key_makes_a_write_once(toolcrib, lab, notes, tmp_path):
    call = "call", lab.url, "insert", "--idempotency-key", "order-17", "--json"
    assert "needs --journal" in toolcrib(*call, "note=x").err
    assert "--journal must look like" in toolcrib(*call, "note=x", "--journal", "journal.db").err
    first, second, other = (toolcrib(*call, f"note={note}", f"--journal=sqlite:///{tmp_path}/j.db") for note in "xxy")
    assert (first.status, first.err, second.status, second.out) == (0, "", 0, first.out)
    assert "was not sent again" in second.err
    assert (other.status, "--idempotency-key was used with other arguments" in other.err) == (2, True)
    assert notes() == ["x"]


@pytest.mark.parametrize("padding", ["", "=", "=="])
def test_token_with_no_service_is_not_echoed(toolcrib, lab, padding):
    done = toolcrib("tools", lab.url, "--token", f"eyJhbGciOiJSUzI1NiJ9.secret{padding}")
    assert (done.status, "NAME=VALUE" in done.err, "secret" in done.err) == (2, True, False)
