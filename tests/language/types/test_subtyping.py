from hypothesis import given, settings
from hypothesis import strategies as st

from dataspace_evaluator.language.types import model
from dataspace_evaluator.language.types.subtyping import is_same, is_subtype, mismatches, unify


def types(*leaves):
    def around(inner):
        fields = st.dictionaries(st.sampled_from("abc"), inner, min_size=1)
        return st.one_of(
            st.builds(model.ListType, inner),
            st.builds(model.MapType, st.sampled_from([model.INT, model.FILE]), inner),
            st.builds(model.TupleType, st.tuples(inner, inner), st.sampled_from([(), ("a", "b")])),
            st.builds(model.FuncType, st.tuples(inner), inner, st.sampled_from([(), ("a",)])),
            st.builds(model.RecordType, fields),
            st.builds(model.ModuleType, fields),
            st.dictionaries(st.sampled_from("AB"), st.none() | inner, min_size=1).map(
                model.SumType
            ),
        )

    return st.recursive(st.sampled_from(leaves), around, max_leaves=6)


TYPES = types(model.INT, model.STRING, model.BOTTOM)


def varied(type, random, wider):
    """A supertype or subtype, made without the relation that is under test."""

    def again(part, wider=wider):
        return part and varied(part, random, wider)

    def members(named, may_drop):
        kept = {name: again(part) for name, part in named.items()}
        if may_drop and len(kept) > 1 and random.random() < 0.5:
            del kept[random.choice(sorted(kept))]
        elif not may_drop and random.random() < 0.5:
            kept.setdefault(random.choice("XYZ"), model.INT)
        return kept

    if not wider and random.random() < 0.1:
        return model.BOTTOM
    match type:
        case model.ListType():
            return model.ListType(again(type.element))
        case model.MapType():
            return model.MapType(type.key, again(type.value))
        case model.TupleType():
            return model.TupleType(tuple(map(again, type.members)))
        case model.FuncType():
            return model.FuncType((again(type.params[0], not wider),), again(type.result))
        case model.RecordType() | model.ModuleType():
            return type.__class__(members(type.fields, wider))
        case model.SumType():
            return model.SumType(members(type.tags, not wider))
    return type


@given(types(*model.SCALARS.values(), model.Basic("int", label="n")))
def test_a_printed_type_parses_back(language, type):
    parsed = language.check(f"type T {type}").interface.exports.aliases["T"]
    assert is_same(parsed, type)
    assert str(parsed) == str(type)


@settings(max_examples=200)
@given(TYPES, st.randoms(use_true_random=False))
def test_subtyping_is_reflexive_and_transitive(middle, random):
    low, high = varied(middle, random, False), varied(middle, random, True)
    for sub, sup in (middle, middle), (low, middle), (middle, high), (low, high):
        assert is_subtype(sub, sup)
    assert is_subtype(high, low) == (not list(mismatches(high, low)))


@settings(max_examples=200)
@given(TYPES, TYPES, st.randoms(use_true_random=False))
def test_unifying_gives_an_upper_bound(base, other, random):
    assert is_same(unify(base, base), base)
    a = varied(base, random, False)
    for b in other, varied(base, random, False), varied(base, random, True):
        if common := unify(a, b):
            assert is_subtype(a, common)
            assert is_subtype(b, common)
        assert (common is None) == (unify(b, a) is None)
