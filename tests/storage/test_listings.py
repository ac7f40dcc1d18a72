import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.model import listings
from dataspace_evaluator.model.artifacts import Dir, inline_file

# Some look like entries, and some are longer than a block.
paths = st.sampled_from(
    [b"", b"a", b"a/b", b"a b", b"\n\xff", b"f " + b"0" * 64 + b" 1 x", b"z" * 5000]
)
dirs = st.builds(
    Dir,
    st.dictionaries(st.tuples(paths, paths).map(b"".join), st.binary(max_size=2).map(inline_file)),
    st.sets(paths),
    st.sets(paths),
)


@given(dirs, paths)
def test_a_listing_reads_the_same_whole_or_from_any_path(listed, start):
    data = listed.listing()
    again = Dir.from_listing(data)
    assert (again.files, again.empty, again.listing()) == (listed.files, listed.empty, data)
    reader = listings.ListingReader(io.BytesIO(data))
    expected = sorted(path for path in (*listed.files, *listed.empty) if path >= start)
    assert [entry.path for entry in reader.entries(start)] == expected
    assert (reader.files, bool(reader.find(start))) == (len(listed.files), start in expected)


@pytest.mark.parametrize("data", [b"", b"dir/2 0 0", b"dir/1 1 1\0f abc 1 x", b"dir/1 0 0x"])
def test_anything_else_is_refused(data):
    with pytest.raises(ValueError, match="not a listing"):
        Dir.from_listing(data)
