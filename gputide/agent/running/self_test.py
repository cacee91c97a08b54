"""Running the self-test when an owner asks for it, beside the agent's other work."""

import threading
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gputide.core.protocol import Finding, SelfTest

Check = Callable[[], Iterable[Finding]]

_MAX_DETAIL = 2000


class Tester:
    def __init__(self, check: Check, done: Callable[[], None]) -> None:
        self._check, self._done = check, done
        self._asked: int | None = None
        self.result: SelfTest | None = None
        """Until the server has it."""

    def obey(self, number: int | None) -> None:
        if number != self._asked:
            self._asked, self.result = number, None
            if number is not None:
                threading.Thread(target=self._run, args=[number], daemon=True).start()

    def _run(self, number: int) -> None:
        findings: list[Finding] = []
        try:
            findings.extend(self._check())
        except Exception as error:  # whatever it is, the owner is waiting to hear of it
            findings.append(Finding("self-test", False, f"It broke off: {error}"))
        if number == self._asked:
            shortened = [replace(finding, detail=finding.detail[:_MAX_DETAIL]) for finding in findings]
            self.result = SelfTest(number, shortened)
            self._done()
