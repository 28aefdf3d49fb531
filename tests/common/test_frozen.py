from dataclasses import field, fields, replace

from dstui.common.frozen import frozen


def unused_classes():
    @frozen
    class Base:
        name: str
        notes: list[str] = field(default_factory=list)

    @frozen
    class Derived(Base):
        count: int = 1

    return Base, Derived


def test_a_class_has_its_fields_before_anything_was_made_of_it():
    _, derived = unused_classes()
    assert [one.name for one in fields(derived)] == ["name", "notes", "count"]


def test_a_derived_class_may_be_used_before_or_after_its_base():
    base, derived = unused_classes()
    assert repr(derived("a", count=2)) == "Derived(name='a', notes=[], count=2)"
    assert repr(base("a")) == "Base(name='a', notes=[])"
    base, derived = unused_classes()
    assert base("a") != derived("a")
    assert replace(derived("a"), count=2) == derived("a", [], 2) != derived("a")
    assert hash(derived("a", ())) == hash(derived("a", ()))


def test_a_derived_class_needs_no_fields_of_its_own():
    @frozen
    class Same(unused_classes()[0]):
        pass

    assert repr(Same("a")) == "Same(name='a', notes=[])"
