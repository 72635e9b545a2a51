"""Solves a challenge with ALTCHA's own library and prints the payload. Usage: solve_altcha.py CHALLENGE_JSON"""

import json
import sys

import altcha

given = json.loads(sys.argv[1])
challenge = altcha.ChallengeV1(
    given["algorithm"], given["challenge"], given["maxnumber"], given["salt"], given["signature"]
)
solution = altcha.solve_challenge_v1(challenge)
if solution is None:
    sys.exit("no number up to maxnumber solves it")
payload = altcha.PayloadV1(
    challenge.algorithm, challenge.challenge, solution.number, challenge.salt, challenge.signature
)
print(payload.to_base64())
