import pytest

from bridgecore_numpy.hub import limits


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Put files in the place of /proc and /sys."""

    def forget():
        limits._cpu_quotas.cache_clear()
        limits._memory_limit.cache_clear()

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "_ROOT", tmp_path)
        forget()

    yield write
    forget()
