import json
import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import sample_server
from toolcrib import MCPClient, MCPToolbox, MCPTools, SelectionError
from toolcrib._client import config

URL = "http://127.0.0.1:1"  # For files that are refused or only read. Nothing connects to it.


@pytest.fixture
def load(tmp_path):
    def load(text, name="mcp.json", encoding="utf-8", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((text if isinstance(text, str) else json.dumps(text)).encode(encoding))
        return MCPClient.from_config(path, **options)

    return load


def entry(text):
    return f'{{"mcpServers": {{"db": {{"url": "{URL}", {text}}}}}}}'


def starts(client, argv):
    return client.servers["db"].name == MCPTools(argv).name  # The name has a digest of the whole command.


async def test_entry_with_toolsets_is_a_toolbox_with_our_options(load, lab, monkeypatch):
    monkeypatch.setenv("GUEST", "ana")
    db = {"url": lab.url, "toolsets": ["read", "write"], "exclude_tools": ["rows"], "timeout_seconds": 5}
    db |= {"bound_params": {"guest": "${GUEST}"}, "require_confirmation": "writes", "max_result_chars": None}
    async with load({"mcpServers": {"db": db}}, tool_name_prefix="my") as client:
        assert isinstance(client.servers["db"], MCPToolbox)
        assert {name: tool.requires_confirmation for name, tool in client.functions.items()} == {
            "my_db_echo": False,
            "my_db_insert": True,
        }
        assert (await client.call("echo")).rows[0]["guest"] == "ana"


async def test_tokens_and_secure_parameters_come_from_a_mapping(lab, issuer):
    db = {"url": lab.url, "toolsets": ["private", "secure"], "auth_token_getters": {"login": issuer.token("ana")}}
    async with MCPClient.from_config({"servers": {"db": db | {"secure_params": {"pin": 7}}}}) as client:
        assert (await client.call("whoami")).rows == [{"email": "ana"}]
        assert (await client.call("pin")).rows == [{"pin": 7}]


async def test_vs_code_file_as_windows_saves_it(load, tmp_path, monkeypatch, sample_http, sample_sse):
    monkeypatch.setenv("KEY", "k-123")
    workspace = tmp_path / "Mes données"
    workspace.mkdir()
    (workspace / ".env").write_bytes("\ufeffCITY='Zürich West'\r\n# note\r\nexport PORT=1\r\n".encode())
    text = r"""{
      // Was in C:\Users\ana
      "inputs": [{"id": "team", "type": "promptString"}, {"id": "tier", "default": "free"},],
      "servers": {
        "local": {
          "type": "stdio", "command": PYTHON, "dev": {"watch": "*.py"},
          "args": [SCRIPT, "${workspaceFolder}${/}a b", "C:\\data", "http://x/*y*/", 8080,],
          "envFile": "${workspaceFolder}/.env",
          "env": {"PORT": 2, "DEBUG": true, "GONE": null, "TIER": "${input:tier}"},
        },
        /* Remote ones. */
        "web": {"type": "http", "url": HTTP, "headers": {"X-Key": "${env:KEY}", "X-Team": "${input:team}"}},
        "old": {"type": "http", "url": SSE},
      },
    }"""
    values = {"PYTHON": sys.executable, "SCRIPT": sample_server.__file__, "HTTP": sample_http, "SSE": sample_sse}
    text = re.sub("|".join(values), lambda match: json.dumps(values[match[0]]), text).replace("\n", "\r\n")
    async with load(text, "Mes données/.vscode/mcp.json", "utf-8-sig", inputs={"team": "blue"}) as client:
        (process,) = (await client.call("local_process")).rows
        (headers,) = (await client.call("web_headers")).rows
        assert (await client.call("old_echo", {"text": "hi"})).rows == [{"text": "hi"}]
    assert process["argv"] == [f"{workspace}/a b", "C:\\data", "http://x/*y*/", "8080"]
    assert process["cwd"] == str(workspace)
    env = [process["env"].get(name) for name in ["CITY", "PORT", "DEBUG", "GONE", "TIER"]]
    assert env == ["Zürich West", "2", "true", None, "free"]
    assert (headers["x-key"], headers["x-team"]) == ("k-123", "blue")


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({"disabledTools": ["rows"]}, ["db_echo"]),
        ({"excludeTools": ["rows"]}, ["db_echo"]),
        ({"includeTools": ["rows"]}, ["db_rows"]),
        ({"tools": ["rows"]}, ["db_rows"]),
        ({"tools": ["*"]}, ["db_rows", "db_echo"]),
        ({"tools": []}, []),
        ({"autoApprove": ["rows"], "timeout": 60000, "disabled": False, "description": None}, ["db_rows", "db_echo"]),
    ],
)
async def test_other_programs_keys_narrow_here_too(load, lab, keys, names):
    document = {"globalShortcut": "", "mcpServers": {"db": {"url": lab.url, "toolsets": "read", **keys}}}
    async with load(document) as client:
        assert list(client.functions) == names


@pytest.mark.parametrize("keys", [{"tools": ["read"]}, {"toolsets": "red"}, {"require_confirmation": "write"}])
async def test_name_that_the_server_lacks_fails_at_connect(load, lab, keys):
    with pytest.raises(SelectionError, match="Server 'db'"):
        await load({"mcpServers": {"db": {"url": lab.url, "toolsets": "read", **keys}}}).connect()


def test_disabled_and_unchosen_entries_are_not_read(load):
    broken = {"command": "${NOT_SET_ANYWHERE}"}
    entries = {"db": {"url": URL}, "a": broken | {"disabled": True}, "b": broken | {"enabled": False}}
    assert list(load({"mcpServers": entries}).servers) == ["db"]
    assert list(load({"mcpServers": entries | {"c": broken}}, servers="db").servers) == ["db"]
    for chosen, message in [("a", "at mcpServers.a: It is disabled"), ("dbb", "Did you mean 'db'"), ([], "No server")]:
        with pytest.raises(ValueError, match=message):
            load({"mcpServers": entries}, servers=chosen)


def test_vs_code_settings_hold_servers_too(load):
    assert list(load({"editor.tabSize": 2, "mcp": {"servers": {"db": {"url": URL}}}}).servers) == ["db"]


def test_command_is_split_only_when_it_is_not_a_file_and_has_no_args(load, tmp_path):
    (tmp_path / "my server").touch()
    for written, argv in [
        ({"command": "npx -y 'a b'"}, ["npx", "-y", "a b"]),
        ({"command": "./my server", "args": []}, ["./my server"]),
        ({"command": "/Program Files/x", "args": ["-y"]}, ["/Program Files/x", "-y"]),
    ]:
        assert starts(load({"mcpServers": {"db": written}}), argv)


def test_variables_have_defaults_and_an_escape_and_are_filled_in_once(load, monkeypatch):
    monkeypatch.setenv("BLANK", "")
    monkeypatch.setenv("ODD", 'a"${BLANK}\\')
    args = ["${BLANK:-x}", "${NOT_SET_ANYWHERE:-}", "$${HOME}", "$HOME", "${ODD}", "Authorization:${OWN_KEY}"]
    client = load({"mcpServers": {"db": {"command": "x", "args": args, "env": {"OWN_KEY": "k"}}}})
    assert starts(client, ["x", "x", "", "${HOME}", "$HOME", 'a"${BLANK}\\', "Authorization:${OWN_KEY}"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (entry('"toolset": "a"'), "at mcpServers.db: 'toolset' is not a known key. Did you mean 'toolsets'?"),
        (entry('"readOnly": true'), "Did you mean 'read_only'?"),
        (entry('"disable": true'), "Did you mean 'disabled'?"),
        (entry('"disabledTool": ["a"]'), "Did you mean 'disabledTools'?"),
        (entry('"xyz": ["a"]'), "'xyz' is not a known key. Remove it."),
        (entry('"toolsets": null'), "at mcpServers.db.toolsets: It is null."),
        (entry('"toolsets": ["a", null]'), "at mcpServers.db.toolsets[1]: It is null."),
        (entry('"toolsets": []'), "at mcpServers.db: toolsets is empty."),
        (entry('"toolsets": ""'), "'' is not a toolset name"),
        (entry('"tool_name": ""'), "tool_name must be"),
        (entry('"toolsets": "a", "toolsets": "b"'), "at mcpServers.db.toolsets: It is given twice."),
        (entry('"disabled": true, "disabled": true'), "disabled: It is given twice."),
        (entry('"bound_params": {"a": 1, "a": 2}'), "bound_params.a: It is given twice."),
        (entry('"bound_params": {"guest": null}'), "bound_params.guest: It is null."),
        (entry('"bound_params": {"guest": ""}'), "bound_params: 'guest' is empty."),
        (entry('"exclude_tools": ["a"], "disabledTools": []'), "already given exclude_tools"),
        (entry('"read_only": "yes"'), "read_only: Expected `bool`, got `str`"),
        (entry('"disabled": "true"'), "disabled: Expected `bool`"),
        (entry('"require_confirmation": 0'), "require_confirmation: Expected"),
        (entry('"toolsets": "${NOT_SET_ANYWHERE}"'), "toolsets: ${NOT_SET_ANYWHERE} is not set."),
        (entry('"bound_params": {"guest": "${env:BLANK}"}'), "guest: ${env:BLANK} is empty."),
        (entry('"headers": {"a": "${input:key}"}'), "${input:key} is not set. Give it in inputs."),
        (entry('"headers": {"a": "${BLANK"}'), "headers.a: A variable must look like"),
        (entry('"headers": {"a": "${command:pick}"}'), "A variable must look like"),
        (entry('"env": {"read_only": true}'), "env: 'read_only' belongs directly inside"),
        (entry('"env": {"tools": "rows"}'), "env: 'tools' belongs directly inside"),
        (entry('"oauth": {"include_tools": ["rows"]}'), "oauth: 'include_tools' belongs directly inside"),
        ('{"mcpServers": {"db": {"command": "x"}}, "tools": ["rows"]}', "'tools' belongs directly inside"),
        ('{"mcpServers": {"db": {"command": "x"}, "bound_params": {}}}', "'bound_params' belongs directly inside"),
        (entry('"command": "x"'), "either a command or a url"),
        (entry('"args": ["x"]'), "args need a command"),
        (entry('"type": "stdio"'), "does not go with a url"),
        (entry('"type": "ws"'), "type must be"),
        (entry('"sandboxEnabled": true'), "no sandbox"),
        ('{"mcpServers": {"db": {"url": "http://127.0.0.1/mcp/${BLANK}"}}}', "url: ${BLANK} is empty."),
        ('{"mcpServers": {"db": {"command": "x"}, "db": {"command": "y"}}}', "mcpServers.db: It is given twice."),
        ('{"mcpServers": {}, "mcpServers": {}}', "at mcpServers: It is given twice."),
        ('{"mcpServers": {"db": {"command": "x"}, "toolsets": ["a"]}}', "'toolsets' belongs directly inside"),
        ('{"mcpServers": {"db": {"command": "x"}}, "readOnly": true}', "'readOnly' belongs directly inside"),
        ('{"mcpServers": {"db": {"command": "x", "envFile": "none"}}}', "envFile: The file can't be read"),
        ('{"mcpServers": {"db": {"command": "x", "envFile": "bad.env"}}}', "Line 2 of bad.env is not NAME=value."),
        ('{"mcpServers": {}}', "No server is enabled."),
        ('{"mcpServers": {}, "servers": {}}', "has both"),
        ('{"mcpservers": {}}', "has neither"),
        ("[]", "It must be a JSON object."),
        ("", "The JSON is broken at line 1"),
        ('{\n"mcpServers": {\n  "a": {} "b": {}}}', "The JSON is broken at line 3, column 11."),
        ('{"mcpServers": {"db": {\n"command": "C:\\data\\x"}}}', "line 2, column 16. Write each \\ as \\\\."),
    ],
)
def test_mistake_is_refused_with_the_file_and_the_place(load, tmp_path, monkeypatch, text, message):
    monkeypatch.setenv("BLANK", " ")
    (tmp_path / "bad.env").write_text("A=1\nREAD_ONLY true\n")
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        load(text)
    assert str(caught.value).startswith(str(tmp_path / "mcp.json"))


def test_unreadable_file_says_why(load, tmp_path):
    with pytest.raises(ValueError, match=r"none\.json: The file can't be read \(No such file"):
        MCPClient.from_config(tmp_path / "none.json")
    with pytest.raises(ValueError, match="not UTF-8"):
        load({}, encoding="utf-16")


@pytest.mark.parametrize(
    "text", ['"headers": {"a": "MARKER${"}', '"headers": "MARKER"', '"headers": {"a": "MARKER\\n."}']
)
def test_error_does_not_quote_a_secret(load, text):
    with pytest.raises(ValueError, match="header") as caught:
        load(entry(text))
    assert "MARKER" not in str(caught.value)
    assert caught.value.__context__ is None


def test_json_text_in_place_of_a_path_is_not_echoed():
    with pytest.raises(ValueError, match="not JSON text") as caught:
        MCPClient.from_config(entry('"headers": {"a": "MARKER"}'))
    assert "MARKER" not in str(caught.value)


@pytest.mark.parametrize(
    "switches", [{"excluded": ["b"]}, {"allowed": ["a"]}, {"allowed": ["a", "b"], "excluded": ["b"]}]
)
def test_server_that_geminis_settings_switch_off(load, switches):
    assert list(load({"mcp": switches, "mcpServers": {name: {"url": URL} for name in "ab"}}).servers) == ["a"]


def test_file_with_no_wrapper(load):
    assert list(load({"db": {"url": URL}}, ".mcp.json").servers) == ["db"]


@pytest.mark.parametrize("folder", [".gemini", ".roo", ".vscode"])
async def test_each_editors_folder_variables_and_home(load, tmp_path, monkeypatch, folder):
    monkeypatch.setenv("TOKEN", "secret")
    command, *args = sample_server.COMMAND
    env = {"WHOLE": "$TOKEN", "PART": "a-$TOKEN", "PRICE": "$5", "PATH": "/extra"}
    db = {"command": command, "args": [*args, "stdio", "~/a", "~b"], "env": env, "$comment": "Kept."}
    async with load({"servers" if folder == ".vscode" else "mcpServers": {"db": db}}, f"{folder}/mcp.json") as client:
        [seen] = (await client.call("process")).rows
    assert (seen["cwd"], seen["argv"][1:]) == (str(tmp_path), [f"{Path.home()}/a", "~b"])
    part = "a-secret" if folder == ".gemini" else "a-$TOKEN"
    path = f"{os.environ['PATH']}:/extra" if folder == ".vscode" else "/extra"
    assert [seen["env"][name] for name in env] == ["secret", part, "$5", path]


@pytest.mark.parametrize(("depth", "comment"), [(100_000, "// A comment.\n"), (100_000, "")])
def test_file_that_is_nested_too_deeply(load, depth, comment):
    with pytest.raises(ValueError, match="nested too deeply"):
        load(comment + "[" * depth + "]" * depth)


def test_deep_value_in_a_file_with_comments_is_read(load):
    entry = f'{{"url": "{URL}", "dev": {"[" * 60}{"]" * 60}, /* "a": // */ }}'
    assert list(load(f'// "\n{{"mcpServers": {{"a, }} // b": {entry},}}}}').servers) == ["a, } // b"]
    assert list(load(f'{{"mcpServers": {{"a\nhttps://b": {entry}}}}}').servers) == ["a\nhttps://b"]


SCRAPS = ["{", "}", "[", "]", ",", ":", '"', "//", "/*", "*/", "\n", "\\", "${", "null", "1", '"url"', '"a"', "\0"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([URL, "", "${", "~", "a b", "'", "\0"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "", "toolsets"]), inner, max_size=2)
    ),
    max_leaves=4,
)
ENTRIES = st.dictionaries(st.sampled_from(sorted(config._KEYS.keys() - {"journal"})), VALUES, max_size=2)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(SCRAPS), max_size=8).map(lambda scraps: '{"mcpServers":' + "".join(scraps))
    | st.tuples(st.sampled_from([{"url": URL}, {"command": "x"}]), ENTRIES).map(
        lambda parts: json.dumps({"mcpServers": {"a": parts[0] | parts[1]}})
    )
)
def test_any_file_gives_a_client_or_names_itself(load, text):
    try:
        assert list(load(text).servers) == ["a"]
    except ValueError as error:
        assert "mcp.json" in str(error)  # noqa: PT017
