from singular_engine.lru import ENTRY_BYTES, LruCache


def test_the_least_recently_used_entry_makes_room():
    cache = LruCache(8 * ENTRY_BYTES)
    for key in range(8):
        cache.put(key, str(key), 0)

    cache.get(0)
    cache.put(2, "again", 0)
    cache.put(8, "8", 0)

    assert [cache.get(key) for key in (0, 1, 2, 3, 8)] == ["0", None, "again", "3", "8"]


def test_a_large_value_displaces_nothing():
    cache = LruCache(8 * ENTRY_BYTES)
    cache.put("small", 1, 0)
    cache.put("large", 2, 1)

    assert (cache.get("small"), cache.get("large")) == (1, None)
