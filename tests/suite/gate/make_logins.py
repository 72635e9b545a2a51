"""Makes fresh keys and, with PyJWT, a login for each algorithm. Usage: make_logins.py SHARED_SECRET

Prints JSON: {"keys": {kid: {"pem", "jwk"}}, "logins": {alg: jwt}, "others": {name: jwt}}.
"""

import base64
import hmac
import json
import sys
import time

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

PRIVATE = {
    "rsa": rsa.generate_private_key(65537, 2048),
    "p256": ec.generate_private_key(ec.SECP256R1()),
    "p384": ec.generate_private_key(ec.SECP384R1()),
    "ed": ed25519.Ed25519PrivateKey.generate(),
    "next": ec.generate_private_key(ec.SECP256R1()),
    "short": rsa.generate_private_key(65537, 1024),
    "p521": ec.generate_private_key(ec.SECP521R1()),
    "k256": ec.generate_private_key(ec.SECP256K1()),
}
KID_OF = {f"{kind}{bits}": "rsa" for kind in ("RS", "PS") for bits in (256, 384, 512)}
KID_OF |= {"ES256": "p256", "ES384": "p384", "EdDSA": "ed"}
CLAIMS = {"sub": "ann", "aud": "shop", "exp": int(time.time()) + 3600}


def public(kid, alg):
    key = PRIVATE[kid].public_key()
    pem = key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    jwk = jwt.get_algorithm_by_name(alg).to_jwk(key, as_dict=True)
    return {"pem": pem.decode(), "jwk": jwk | {"kid": kid, "use": "sig"}}


def login(kid, alg, claims=CLAIMS):
    return jwt.encode(claims, PRIVATE[kid], alg, {"kid": kid})


def keyed_on_public_key(pem):
    """PyJWT refuses to sign HS256 with a PEM key, so this one is put together here."""
    signed = jwt.encode(CLAIMS, "x" * 32, "HS256", {"kid": "rsa"}).rsplit(".", 1)[0]
    mac = hmac.digest(pem.encode(), signed.encode(), "sha256")
    return f"{signed}.{base64.urlsafe_b64encode(mac).decode().rstrip('=')}"


more = [("ES256", "next"), ("RS256", "short"), ("ES512", "p521"), ("ES256K", "k256")]
keys = {kid: public(kid, alg) for alg, kid in [*KID_OF.items(), *more]}
logins = {alg: login(kid, alg) for alg, kid in KID_OF.items()}
logins |= {alg: jwt.encode(CLAIMS, sys.argv[1], alg) for alg in ("HS256", "HS384", "HS512")}
others = {
    "next": login("next", "ES256"),
    "no_kid": jwt.encode(CLAIMS, PRIVATE["rsa"], "RS256"),
    "wrong_key": jwt.encode(CLAIMS, PRIVATE["next"], "ES256", {"kid": "p256"}),
    "expired": login("rsa", "RS256", CLAIMS | {"exp": int(time.time()) - 3600}),
    "fractional_exp": login("rsa", "RS256", CLAIMS | {"exp": time.time() + 3600.5}),
    "keyed_on_public_key": keyed_on_public_key(keys["rsa"]["pem"]),
}
print(json.dumps({"keys": keys, "logins": logins, "others": others}))
