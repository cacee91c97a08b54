"""Running the self-test when an owner asks for it, beside the agent's other work."""

import threading
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gputide.core.protocol import Finding, SelfTest

Diagnose = Callable[[], Iterable[Finding]]

_MAX_DETAIL_CHARACTERS = 2000


class SelfTestRunner:
    def __init__(self, diagnose: Diagnose, on_done: Callable[[], None]) -> None:
        self._diagnose = diagnose
        self._on_done = on_done
        self._wanted_number: int | None = None
        self.result: SelfTest | None = None
        """The finished test. It is kept until the server no longer asks for it."""

    def obey(self, wanted_number: int | None) -> None:
        """Start the test that the orders ask for, unless it has been started already."""
        if wanted_number == self._wanted_number:
            return
        self._wanted_number = wanted_number
        self.result = None
        if wanted_number is not None:
            threading.Thread(target=self._run, args=[wanted_number], daemon=True).start()

    def _run(self, number: int) -> None:
        findings: list[Finding] = []
        try:
            findings.extend(self._diagnose())
        except Exception as error:  # Whatever went wrong, the owner is waiting to hear of it.
            findings.append(Finding("self-test", ok=False, detail=f"It broke off: {error}"))
        if number == self._wanted_number:
            shortened = [replace(finding, detail=finding.detail[:_MAX_DETAIL_CHARACTERS]) for finding in findings]
            self.result = SelfTest(number, shortened)
            self._on_done()
