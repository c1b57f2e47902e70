"""Holds JSON reports to the schema in docs."""

import functools
import json
from pathlib import Path

SCHEMA = Path(__file__).resolve().parents[2] / "docs/report.schema.json"


def closed(schema):
    """Readers must allow for later fields, but the schema must describe all of today's."""
    if isinstance(schema, list):
        return [closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    more = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(part) for key, part in schema.items()} | more


@functools.cache
def validator():
    # Only now, since ranks import this package too, and have no site-packages.
    import jsonschema

    schema = closed(json.loads(SCHEMA.read_text()))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def check_report(report):
    validator().validate(report)
