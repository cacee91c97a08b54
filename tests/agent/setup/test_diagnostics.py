"""Which findings of the self-test stop an installation."""

from contextlib import closing

from gputide.agent.setup import diagnostics, startup
from tests.support.nvml import StubDriver, card


def failed_findings(tmp_path, monkeypatch, driver, **options):
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    with closing(diagnostics.Diagnosis(startup.Options(tmp_path / "state", **options))) as diagnosis:
        return {finding.subject: finding for finding in diagnosis.check_host() if not finding.ok}


def test_a_gpu_that_is_withheld_or_missing_does_not_stop_an_installation(tmp_path, monkeypatch):
    driver = StubDriver(tmp_path)
    driver.show(card("GPU-a", mig=1))
    failed = failed_findings(tmp_path, monkeypatch, driver, gpus="0,7")
    assert not diagnostics.stops_an_installation(failed["GPU 0"])
    assert not diagnostics.stops_an_installation(failed["GPU 7"])


def test_a_driver_that_is_not_loaded_stops_an_installation(tmp_path, monkeypatch):
    failed = failed_findings(tmp_path, monkeypatch, StubDriver(tmp_path))
    assert diagnostics.stops_an_installation(failed["driver"])
