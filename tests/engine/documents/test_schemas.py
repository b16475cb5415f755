import json
from datetime import UTC, datetime

import jsonschema
import pytest

from singular_engine.bundled_files import bundled
from singular_engine.model import documents
from singular_engine.schemas import to_json, validator

SCHEMAS = {
    file.name.removesuffix(".schema.json"): json.loads(file.read_bytes()) for file in bundled("schemas").iterdir()
}
MODELS = {
    model.model_fields["schema_"].default.removeprefix("singular.orchestration."): model
    for model in documents.Document.__subclasses__()
}
# Only other programs write these.
WITHOUT_A_MODEL = {"audit-verdict.v1", "gate-result.v1", "runner-result.v0", "dag.v0", "task-batch.v0"}


def rules(schema, definitions):
    """What a schema demands, without its prose, its references, or the None that stands for an absent field."""
    if "$ref" in schema:
        return rules(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        (present,) = (option for option in schema["anyOf"] if option != {"type": "null"})
        return rules(present, definitions)
    kept = {key: schema[key] for key in schema.keys() - {"$schema", "$defs", "title", "description", "default"}}
    if kept.get("additionalProperties") is True:
        del kept["additionalProperties"]
    for key in ("items", "additionalProperties"):
        if isinstance(kept.get(key), dict):
            kept[key] = rules(kept[key], definitions)
    if "properties" in kept:
        kept["properties"] = {name: rules(field, definitions) for name, field in kept["properties"].items()}
        kept["required"] = set(kept["required"])
    return kept


def result(**changes):
    fields = {
        "node": "TASK-0001",
        "status": "passed",
        "authoritative": True,
        "evidence_class": "gate",
        "evidence": [{"kind": "command-log", "ref": "gate.log", "exit_code": 0}],
        "decided_by": "host",
        "recorded_at": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
    }
    return documents.GateResult(**fields).model_copy(update=changes)


def test_every_schema_is_accounted_for():
    assert set(SCHEMAS) == set(MODELS) | WITHOUT_A_MODEL


@pytest.mark.parametrize("name", sorted(SCHEMAS))
def test_a_schema_is_valid_closed_and_names_itself(name):
    schema = SCHEMAS[name]

    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["additionalProperties"] is False
    assert schema["properties"]["schema"]["const"] == f"singular.orchestration.{name}"
    assert "schema" in schema["required"]
    assert set(schema["required"]) <= set(schema["properties"])


@pytest.mark.parametrize("name", sorted(MODELS))
def test_a_model_demands_exactly_what_its_schema_does(name):
    generated = MODELS[name].model_json_schema()
    generated["required"].append("schema")  # the model fills it in

    assert rules(generated, generated.get("$defs")) == rules(SCHEMAS[name], {})


def test_a_document_is_written_in_camel_case_without_its_absent_fields():
    assert to_json(result()) == {
        "schema": "singular.orchestration.gate-result.v0",
        "node": "TASK-0001",
        "status": "passed",
        "authoritative": True,
        "evidenceClass": "gate",
        "evidence": [{"kind": "command-log", "ref": "gate.log", "exitCode": 0}],
        "decidedBy": "host",
        "recordedAt": "2026-01-02T03:04:05Z",
    }


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"node": ""}, "node"),
        ({"evidence": ()}, "evidence"),
        ({"recorded_at": datetime(2026, 1, 2, tzinfo=UTC).replace(tzinfo=None)}, "recordedAt"),
    ],
)
def test_a_document_that_breaks_its_schema_is_never_written(changes, field):
    with pytest.raises(jsonschema.ValidationError) as caught:
        to_json(result(**changes))

    assert list(caught.value.path) == [field]


@pytest.mark.parametrize("moment", ["yesterday", "2026-01-02", "2026-01-02 03:04:05Z", "20260102T030405Z", 0])
def test_a_time_must_be_a_full_date_time(moment):
    assert not validator("gate-result.v0").is_valid(to_json(result()) | {"recordedAt": moment})
