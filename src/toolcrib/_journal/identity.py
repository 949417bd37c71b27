"""Who a write runs as. A renewed token or a request's own id must not make a retry look like someone else's write."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from .._wire.headers import bare

_JWT = re.compile(r"ey[\w-]+\.([\w-]+)\.[\w-]*", re.ASCII)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PER_REQUEST = {"baggage", "correlation", "idempotency", "nonce", "span", "timestamp", "trace", "traceparent"}
_PER_REQUEST |= {"traceid", "tracestate", "requestid"}
_PER_TOKEN = {"exp", "iat", "jti", "nbf"}
_RENEWABLE = {"authorization", "cookie", "token"}
_NAMING = {"account", "customer", "email", "guest", "iss", "member", "oid", "org", "organisation", "organization"}
_NAMING |= {"owner", "principal", "sub", "subject", "tenant", "tid", "uid", "user", "userid", "username", "workspace"}


class Identity(NamedTuple):
    """The values that a request carries besides its caller's arguments, by what a difference in them shows.

    Attributes:
        sure: It is someone else, whose writes are kept apart.
        unsure: It may be, as with an opaque token. The write is not sent again, and its result is not handed over.
        tokens: The JWTs as they stand. Another with the same claims is a renewal or a forgery.
    """

    sure: dict[str, Any]
    unsure: dict[str, Any]
    tokens: dict[str, str]


def identify(values: Mapping[str, Any], headers: Mapping[str, str]) -> Identity:
    """Sort a call's bound and secure values, which name a user by default, and its headers, which may not."""
    identity = Identity({}, {}, {})
    for is_header, given in enumerate((values, headers)):
        for name, value in given.items():
            words, key = _words(name), f"{is_header}{name}"
            if claims := _claims(value):
                identity.tokens[key] = value
                identity.sure[key] = {name: claim for name, claim in claims.items() if _words(name) & _NAMING}
                if "sub" not in claims:  # Any other claim may be the one that names its user.
                    identity.unsure[key] = {name: claims[name] for name in claims.keys() - _PER_TOKEN}
            elif words & _NAMING and not words & _RENEWABLE and not (is_header and "agent" in words):
                identity.sure[key] = value
            elif not _is_per_request(words, value):
                (identity.unsure if is_header or words & _RENEWABLE else identity.sure)[key] = value
    return identity


def exactly(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that may decide what a call can read, such as a role, less what marks one request or token."""
    kept = {name: value for name, value in values.items() if not _is_per_request(_words(name), value)}
    claims = {
        name: {k: v for k, v in found.items() if k not in _PER_TOKEN} for name in kept if (found := _claims(kept[name]))
    }
    return kept | claims


def _is_per_request(words: set[str], value: Any) -> bool:
    return bool(words & _PER_REQUEST) or {"request", "id"} <= words or _is_moment(value)


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORDS.findall(name)}


def _claims(value: Any) -> dict[str, Any] | None:
    """Return the claims of a JWT. The server verifies it."""
    if isinstance(value, str) and (token := _JWT.fullmatch(bare(value))):
        with suppress(ValueError):
            return msgspec.json.decode(urlsafe_b64decode(token[1] + "=="), type=dict[str, Any])
    return None


def _is_moment(value: Any) -> bool:
    """Whether it is a date with a time, as `bound_params={"created_at": datetime.now}` gives."""
    with suppress(ValueError):
        return isinstance(value, str) and ":" in value and bool(datetime.fromisoformat(value))
    return False
