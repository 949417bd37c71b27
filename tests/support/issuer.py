"""An OpenID Connect issuer on loopback, standing in for an identity provider."""

import time
from contextlib import contextmanager

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.background import serve


class Issuer:
    url = ""

    def __init__(self):
        self.key = rsa.generate_private_key(public_exponent=65537, key_size=2048)

    def token(self, user, lifetime=600, **more):
        claims = {"iss": self.url, "aud": "lab", "sub": user, "email": user, "exp": int(time.time()) + lifetime}
        return self.sign(claims | more)

    def sign(self, claims, kid="one"):
        return jwt.encode(claims, jwt.Key.load(self.key, "RS256"), headers={"kid": kid})

    async def handle(self, request):
        if request.path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            return web.json_response({"keys": [key | {"kid": "one", "alg": "RS256"}]})
        return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys"})


@contextmanager
def issuer():
    provider = Issuer()
    with serve(provider.handle) as provider.url:
        yield provider
