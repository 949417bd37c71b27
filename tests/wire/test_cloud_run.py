"""The manual's recipe, against a front that checks ID tokens as Cloud Run does. Google's own code is never called."""

import re
from pathlib import Path

import jwt
import pytest
from aiohttp import web
from toolbox_core import auth_methods

from tests.support.background import serve
from tests.support.proxy import Proxy
from toolcrib import AuthError


async def test_private_service(lab, issuer, monkeypatch):
    async def front(request):
        try:
            token = request.headers.get("x-serverless-authorization", "").removeprefix("Bearer ")
            jwt.decode(token, jwt.Key.load(issuer.key.public_key(), "RS256"), ["RS256"], audience=url)
        except jwt.PyJWTError:
            return web.Response(status=403, text="<h1>Error: Forbidden</h1>", content_type="text/html")
        return await proxy.handle(request)

    def token_source(clock_skew_in_seconds, audience):
        return "Bearer " + issuer.token("service", lifetimes.pop() if lifetimes else 600, aud=audience)

    proxy, lifetimes = Proxy(lab.url, ""), []
    monkeypatch.setattr(auth_methods, "get_google_token_from_aud", token_source)
    section = (Path(__file__).parents[2] / "docs/access.md").read_text().partition("## Cloud Run")[2]
    with serve(front) as url:
        code = re.search(r"```py\n(.*?)```", section, re.S)[1]
        exec(re.sub(r"https://\S+\.run\.app", url, code).replace('"orders"', '"read"'), names := {})
        async with names["toolbox"] as toolbox:
            lifetimes.append(-60)
            with pytest.raises(AuthError, match="403"):
                await toolbox.call("rows", {"n": 1})
            assert (await toolbox.call("rows", {"n": 1})).rows  # The next token is used at once.
