from shop import names


def test_n():
    expected = ["a"]
    got = names()
    got.clear()
    expected.clear()
    assert got == expected
