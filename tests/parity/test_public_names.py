"""What editors and documentation tools read."""

import inspect
import typing

import pytest
import skillmodels_rs


def _public():
    for name in set(skillmodels_rs.__all__) - {"__version__"}:
        yield name, (own := getattr(skillmodels_rs, name))
        methods = [x for x in vars(own) if x[0] != "_"] if isinstance(own, type) else []
        yield from ((f"{name}.{x}", getattr(own, x)) for x in methods if callable(getattr(own, x)))


PUBLIC = dict(sorted(_public()))


@pytest.mark.parametrize("name", PUBLIC)
def test_each_has_hints_and_a_docstring_with_its_arguments(name):
    hints, text = typing.get_type_hints(PUBLIC[name]), inspect.getdoc(PUBLIC[name])
    assert text
    if not isinstance(PUBLIC[name], type):
        arguments = set(inspect.signature(PUBLIC[name]).parameters) - {"self"}
        assert set(hints) == arguments | {"return"}
        assert [own for own in arguments if f"{own}:" not in text] == []
