"""Validates a YAML file against a JSON Schema, as an editor would, and prints each error.

Usage: check_schema.py SCHEMA FILE [FRAGMENT]... Each fragment is checked with its top-level keys laid over FILE's.
"""

import json
import re
import sys
from pathlib import Path

import yaml
from jsonschema.validators import validator_for


class Yaml12(yaml.SafeLoader):
    """In YAML 1.2, `off` and times are text."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":bool", ":timestamp"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


Yaml12.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^(true|false)$"), "tf")


def main():
    schema = json.loads(Path(sys.argv[1]).read_text())
    validator = validator_for(schema)
    validator.check_schema(schema)
    files = {Path(path).name: yaml.load(Path(path).read_text(), Yaml12) for path in sys.argv[2:]}
    base = next(iter(files.values()))
    found = [
        f"{name}: {error.json_path}: {error.message}"
        for name, fragment in files.items()
        for error in validator(schema).iter_errors(base | fragment)
    ]
    sys.exit("\n".join(found) or None)


main()
