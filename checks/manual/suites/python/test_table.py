def read_rows(mib: int) -> list[bytes]:
    rows = []
    for _ in range(mib):
        rows.append(b"x" * (1 << 20))
    return rows


def test_head() -> None:
    assert read_rows(24)


def test_join() -> None:
    assert read_rows(600)


def test_sort() -> None:
    assert sorted(read_rows(96))
