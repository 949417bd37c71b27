"""The MCP project's server-filesystem beside the hotel Toolbox, in one client."""

import base64
import wave

import pytest

from tests.support.sample_server import PIXEL
from toolcrib import MCPClient, MCPToolbox, MCPTools, ToolError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files").resolve() / "Zoë's notes"
    folder.mkdir()
    return folder


@pytest.fixture(scope="module")
def client(node, hotel, folder):
    servers = {
        "hotels": MCPToolbox(hotel.url, toolsets=["hotel-management"]),
        "files": MCPTools(node("server-filesystem", folder), exclude_tools=["move_file"]),
    }
    with MCPClient(servers, require_confirmation="writes") as client:
        yield client


def test_each_server_gives_its_selection(client):
    assert client.connected_servers() == ["hotels", "files"]
    assert {"hotels_search-hotels-by-location", "files_read_text_file"} <= client.functions.keys()
    assert not {"hotels_book-hotel", "files_move_file"} & client.functions.keys()
    asking = {name for name, tool in client.functions.items() if tool.requires_confirmation}
    assert asking == {"files_write_file", "files_edit_file", "files_create_directory"}


async def test_rows_from_one_server_are_saved_by_the_other(client, hotel_db, folder):
    hotels = await client.call("hotels_search-hotels-by-location", {"location": "Basel"})
    path = folder / "basel.jsonl"
    await client.call("files_write_file", {"path": str(path), "content": hotels.text})
    assert hotels.rows[0]["name"] in path.read_text(encoding="utf-8")
    assert (await client.call("read_text_file", {"path": str(path)})).text == hotels.text


async def test_audio_stays_media(client, folder):
    path = folder / "bell.wav"
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(range(256)))
    result = await client.call("files_read_media_file", {"path": str(path)})
    (audio,) = result.media
    assert (audio.type, base64.b64decode(audio.data)) == ("audio", path.read_bytes())


async def test_media_is_not_repeated_in_the_text(client, folder):
    path = folder / "dot.png"
    path.write_bytes(base64.b64decode(PIXEL))
    assert PIXEL not in (await client.call("files_read_media_file", {"path": str(path)})).text


async def test_missing_file_is_a_tool_error(client, folder):
    with pytest.raises(ToolError, match="ENOENT"):
        await client.call("files_read_text_file", {"path": str(folder / "missing.txt")})
