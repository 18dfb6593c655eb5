"""Stored records keep their schemas. `scripts/record_shapes.py` pins the schemas of new formats."""

import pytest
import record_shapes
from pydantic import create_model


def test_no_record_has_changed_without_a_new_format_version():
    assert record_shapes.formats().items() - record_shapes.pinned_formats().items() == set()


def test_every_pinned_record_is_still_read():
    def files(formats):
        return {key.split()[0] for key in formats}

    assert files(record_shapes.pinned_formats()) == files(record_shapes.formats())


def record(outer, inner, **fields):
    return create_model(outer, parts=(dict[str, list[create_model(inner, **fields)]] | None, None))


def test_renaming_a_class_does_not_change_the_record_shape():
    before, after = record("A", "B", step=(int, 0)), record("C", "D", step=(int, 0))
    assert record_shapes.shape(before) == record_shapes.shape(after)


@pytest.mark.parametrize(
    "fields",
    [
        {"steps": (int, 0)},
        {"step": (str, 0)},
        {"step": (int, 1)},
        {"step": (int, 0), "b": (int, 0)},
    ],
)
def test_changing_a_nested_field_changes_the_record_shape(fields):
    before, after = record("A", "B", step=(int, 0)), record("A", "B", **fields)
    assert record_shapes.shape(before) != record_shapes.shape(after)
