"""Choosing a boosting library."""

import importlib

from predictor import boosters


def test_xgboost_stands_in_where_lightgbm_cannot_load(monkeypatch, caplog):
    def import_without_openmp(name):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(importlib, "import_module", import_without_openmp)
    uncached_usable_library = boosters.usable_library.__wrapped__
    library = uncached_usable_library("lightgbm")
    assert library == "xgboost"
    assert "libgomp1" in caplog.text
