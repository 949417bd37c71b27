import re

from hypothesis import given
from hypothesis import strategies as st

from toolcrib._core.names import exposed_name

LEGAL = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
NAMES = st.text(min_size=1) | st.text("a._-1", min_size=1, max_size=3) | st.text("ab", min_size=62, max_size=66)


@given(st.sets(NAMES, max_size=20), st.none() | NAMES)
def test_names_are_legal_and_distinct(names, prefix):
    exposed = {exposed_name(prefix, name) for name in names}
    assert len(exposed) == len(names)
    assert all(re.fullmatch(LEGAL, name) for name in exposed)


@given(st.from_regex(LEGAL, fullmatch=True))
def test_legal_name_is_kept(name):
    assert exposed_name(None, name) == name
