"""However large a file or a dir is, showing a part of it reads a bounded number of bytes."""

import gzip
import io
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.model import listings
from dataspace_web import previews
from dataspace_web.app import create_app
from dataspace_web.previews import WINDOW_BYTES, list_directory, read_window

LINE = b"Query= contig_17  Length=1204  Score = 98.6 bits (244), Expect = 2e-21\n"


class Endless(io.RawIOBase):
    """A pattern over and over, which counts what is read of it."""

    def __init__(self, pattern):
        self._pattern, self._at, self.count = pattern, 0, 0

    def seek(self, offset):
        self._at = offset

    def read(self, size):
        start = self._at % len(self._pattern)
        self._at, self.count = self._at + size, self.count + size
        return (self._pattern * (size // len(self._pattern) + 2))[start : start + size]


@pytest.mark.parametrize("offset", [0, 12345, 5 << 30])
@pytest.mark.parametrize("pattern", [LINE, b"ACGT", b"\0\1"])
def test_a_window_reads_little_of_a_huge_file(pattern, offset):
    found = read_window(stream := Endless(pattern), offset)
    assert stream.count < 2 * WINDOW_BYTES
    assert found.has_more
    assert found.start == offset
    assert pattern != LINE or set(found.text.splitlines(True)[1:]) == {LINE.decode()}


@given(
    st.lists(st.sampled_from(["a", "\n", "é", "😀", "x" * 40]), max_size=80).map("".join),
    st.booleans(),
)
def test_successive_windows_show_all_of_a_text_once(text, is_gzipped):
    data, pieces = gzip.compress(text.encode()) if is_gzipped else text.encode(), []
    while not pieces or pieces[-1].has_more:
        pieces.append(read_window(io.BytesIO(data), pieces[-1].end if pieces else 0, 64))
    assert "".join(piece.text for piece in pieces) == text


@given(
    st.sets(
        st.lists(st.sampled_from(["a", "a.", "a0", "b"]), min_size=1, max_size=3).map("/".join)
    ),
    st.randoms(),
)
def test_pages_of_a_dir_list_each_child_once(paths, draw):
    paths = sorted(p for p in paths if not any(other.startswith(f"{p}/") for other in paths))
    marks = {path: draw.choice([listings.FILE, listings.EMPTY_DIRECTORY]) for path in paths}
    listing = listings.ListingReader(
        io.BytesIO(
            listings.encode((p.encode(), m, listings.NO_DIGEST, 0) for p, m in marks.items())
        )
    )
    seen, start = [], b""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(previews, "PAGE_SIZE", 2)
        while start is not None:
            entries, start = list_directory(listing, b"", start)
            seen += [entry.path.decode() for entry in entries]
    wanted = {
        p.partition("/")[0] + "/" * ("/" in p or m != listings.FILE) for p, m in marks.items()
    }
    assert sorted(seen) == sorted(wanted)


@pytest.mark.slow
def test_pages_and_ranges_of_large_values_read_little(cli):
    Path("report").write_bytes(LINE * 400_000)
    Path("many.rf").write_text(
        'val Main = exec(image := "host") (d dir) {" cd {{d}}; seq 10000 29999 | xargs touch "}'
    )
    cli.ok("run", "many.rf", "-o", "many")
    cli.ok("publish", "report", "report")
    cli.ok("publish", "many", "many")
    client = create_app(public_read=True).test_client()
    for path, headers, wanted in (
        ("/values/report?offset=20000000", {}, b"contig_17"),
        ("/names/report", {}, b"contig_17"),
        ("/values/many?cursor=25000", {}, b"25099"),
        ("/values/many:Main/29999", {}, b"is empty"),
        (
            "/api/v1/files/report",
            {"Range": f"bytes={len(LINE) * 300_000}-{len(LINE) * 300_001}"},
            LINE,
        ),
    ):
        client.get(path, headers=headers).close()  # It loads templates and modules.
        before = psutil.Process().io_counters().read_chars
        with client.get(path, headers=headers) as response:
            assert wanted in response.data
        # Each step of a search in a listing verifies a block of 64 KiB.
        assert psutil.Process().io_counters().read_chars - before < 1_000_000, path
