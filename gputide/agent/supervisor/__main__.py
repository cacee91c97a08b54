"""The entry point of `python -m gputide.agent.supervisor`."""

from gputide.agent.supervisor.main import main

main()
