import ssl

import pytest
import trustme

from tests.support.proxy import proxy_to
from toolcrib import ConnectError, MCPToolbox


@pytest.mark.parametrize("way", ["direct", "sdk"])
async def test_private_authority_and_client_certificate(lab, way):
    authority = trustme.CA()
    theirs, ours = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    theirs.verify_mode = ssl.CERT_REQUIRED
    for context in (theirs, ours):
        authority.configure_trust(context)
        authority.issue_cert("127.0.0.1").configure_cert(context)
    with proxy_to(lab.url, ssl_context=theirs) as proxy:
        with pytest.raises(ConnectError, match="TLS"):
            await lab.toolkit(way, proxy.url, toolsets="read").connect()
        async with lab.toolkit(way, proxy.url, toolsets="read", ssl_context=ours) as toolbox:
            assert len((await toolbox.call("rows", {"n": 2})).rows) == 2


def test_anything_but_a_context_is_refused():
    with pytest.raises(ValueError, match="ssl_context must be"):
        MCPToolbox("https://127.0.0.1:1", ssl_context=False)
