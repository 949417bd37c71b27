"""The gateway's login: bearer tokens, checked by any of the SDK's token verifiers."""

import asyncio
import logging
from time import monotonic
from typing import Any

import aiohttp
import jwt
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken, TokenVerifier
from mcp.server.auth.routes import build_resource_metadata_url
from pydantic import AnyHttpUrl
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from yarl import URL

from .._core.loops import finish
from .._wire.address import LOOPBACK, Http

logger = logging.getLogger("toolcrib")

KEYS_SECONDS = 300  # How long the issuer's keys are trusted without asking again.
PAUSE_SECONDS = 5  # The least time between two requests for them.
LEEWAY_SECONDS = 30

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class JWTVerifier:
    """Takes the tokens that an OpenID Connect issuer has signed for this audience, until they expire."""

    def __init__(self, issuer: str, audience: str) -> None:
        if not (isinstance(audience, str) and audience.strip()):
            raise ValueError("audience must be the name that this server has in its tokens.")
        self.issuer, self.audience = _secure("issuer", str(issuer).strip()), audience.strip()
        self._keys: list[jwt.PyJWK] = []
        self._named = self.issuer
        self._fetched = self._asked = -float("inf")
        self._fetching: asyncio.Future[None] | None = None

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in _ALGORITHMS:
                raise jwt.InvalidAlgorithmError
            # Some issuers name no algorithm beside a key, so it is the token's.
            key = jwt.Key.load((await self._key(header.get("kid"))).key, header["alg"])
            checks: Any = {"issuer": self._named, "audience": self.audience, "options": {"require": ["exp", "sub"]}}
            claims = jwt.decode(token, key, _ALGORITHMS, leeway=LEEWAY_SECONDS, **checks)
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            logger.info("A token was refused (%s).", type(error).__name__)
            return None
        scopes = claims.get("scope") or claims.get("scp") or []
        return AccessToken(
            token=token,
            client_id=str(claims.get("client_id") or claims.get("azp") or claims["sub"]),
            scopes=scopes.split() if isinstance(scopes, str) else scopes,
            expires_at=int(claims["exp"]),
            subject=claims["sub"],
            claims=claims,
        )

    async def _key(self, name: str | None) -> jwt.PyJWK:
        def matching() -> list[jwt.PyJWK]:
            return [key for key in self._keys if name in (None, key.key_id)]

        if not matching() or monotonic() - self._fetched > KEYS_SECONDS:
            if monotonic() - self._asked > PAUSE_SECONDS:
                self._asked, self._fetching = monotonic(), finish(self._fetch())
            if self._fetching and not self._fetching.done():
                await asyncio.shield(self._fetching)
        if not (keys := matching()):
            raise jwt.InvalidKeyError
        return keys[0]

    async def _fetch(self) -> None:
        """If this fails, the keys stay as they were."""
        try:
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(5)) as web:
                about = await _get(web, f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
                if about["issuer"].rstrip("/") != self.issuer.rstrip("/"):
                    raise ValueError(f"it calls itself {about['issuer']!r}")
                keys = jwt.PyJWKSet.from_dict(await _get(web, _secure("jwks_uri", about["jwks_uri"])))
            self._keys, self._named, self._fetched = keys.keys, about["issuer"], monotonic()
        except Exception as error:
            logger.error("The keys of %s can't be read: %s: %s", self.issuer, type(error).__name__, error)


async def _get(web: aiohttp.ClientSession, url: str) -> Any:
    proxy = Http(URL(url), False, {}).proxy
    async with web.get(url, proxy=proxy, allow_redirects=False, raise_for_status=True) as reply:
        return await reply.json(content_type=None)


def _secure(label: str, url: str) -> str:
    if not (url.startswith("https://") or (url.startswith("http://") and URL(url).host in LOOPBACK)):
        raise ValueError(f"{label} must be an https URL, or on loopback.")
    return url


def with_login(app: ASGIApp, verifier: TokenVerifier) -> ASGIApp:
    """Return an app that answers 401 without a good token. If it can, it tells a client where to log in."""
    if not (isinstance(verifier, JWTVerifier) and verifier.audience.startswith(("https://", "http://"))):
        return AuthenticationMiddleware(RequireAuthMiddleware(app, []), BearerAuthBackend(verifier))
    url = build_resource_metadata_url(AnyHttpUrl(verifier.audience))
    guarded = AuthenticationMiddleware(RequireAuthMiddleware(app, [], url), BearerAuthBackend(verifier))
    metadata = JSONResponse({"resource": verifier.audience, "authorization_servers": [verifier.issuer]})

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (metadata if scope["path"] == url.path else guarded)(scope, receive, send)

    return route
