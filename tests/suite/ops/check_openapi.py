"""Holds recorded exchanges against an OpenAPI description, and prints each disagreement.

Usage: check_openapi.py DESCRIPTION EXCHANGES. Every operation must have succeeded at least once.
"""

import json
import re
import sys
from pathlib import Path

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate


def close(node):
    """Forbids undescribed fields. The description itself allows them, so that fields can be added."""
    if isinstance(node, dict):
        if "properties" in node:
            node.setdefault("additionalProperties", False)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            close(child)


def problems(description, operation, exchange):
    components = description["components"]
    needs_login = operation.get("security", description["security"]) != []
    if exchange["status"] < 300 and needs_login != (exchange["anonymous_status"] == 401):
        yield f"security is described wrongly: a stranger gets {exchange['anonymous_status']}"
    response = operation["responses"].get(str(exchange["status"]))
    if response is None:
        yield "the status is not described"
        return
    if "$ref" in response:
        response = components["responses"][response["$ref"].rsplit("/", 1)[1]]
    headers, body = exchange["headers"], exchange["body"]
    yield from (f"no {name} header" for name in response.get("headers", {}) if name.lower() not in headers)
    media = headers.get("content-type", "").split(";")[0]
    if media not in response["content"]:
        yield f"{media} is not described"
    elif media.endswith("json"):
        schema = response["content"][media]["schema"] | {"components": components}
        validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        for text in body.splitlines() if media.endswith("ndjson") else [body]:
            yield from (f"{error.json_path}: {error.message}" for error in validator.iter_errors(json.loads(text)))


def main():
    description, exchanges = (json.loads(Path(path).read_text()) for path in sys.argv[1:])
    validate(description)
    close(description["components"])
    close(description["paths"])
    found = []
    for template, item in description["paths"].items():
        path = re.compile(re.sub(r"\{\w+\}", "[^/]+", template))
        for method in item.keys() & {"get", "post", "delete"}:
            name = f"{method.upper()} {template}"
            own = [each for each in exchanges if each["method"].lower() == method and path.fullmatch(each["path"])]
            if not any(200 <= each["status"] < 300 for each in own):
                found.append(f"{name} never succeeded")
            for each in own:
                exchanges.remove(each)
                found += [f"{name} {each['status']}: {text}" for text in problems(description, item[method], each)]
    found += [f"{each['method']} {each['path']} is not described" for each in exchanges]
    sys.exit("\n".join(found) or None)


main()
