import pytest

from reticent import memory


@pytest.mark.parametrize(("limit", "expected"), [("5000\n", (5000, 3000)), ("max\n", None)])
def test_a_containers_limit_counts(tmp_path, monkeypatch, limit, expected):
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text(limit)
    (tmp_path / "memory.stat").write_text("anon 2000\nfile 2500\n")
    found = memory.main_memory()
    assert found == expected if expected else found.total > 10**8
