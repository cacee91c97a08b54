"""Recognising a supervisor's crash, and reporting it to the owner."""

from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import crashes


def test_what_the_networks_helper_prints_is_no_crash_and_a_fault_in_a_library_is(tmp_path):
    folder = AttemptFolder(tmp_path)
    folder.supervisor_log.write_text("sent tapfd=7 for tap0\n")
    assert not crashes.shows_a_crash(crashes.read_supervisor_output(folder))
    folder.supervisor_log.write_text("Fatal Python error: Segmentation fault\n")
    output = crashes.read_supervisor_output(folder)
    assert crashes.shows_a_crash(output)
    assert "Segmentation fault" in output


def test_the_owner_gets_the_end_of_a_long_traceback_without_the_tasks_secrets():
    excerpt = crashes.excerpt_for_owner("frame\n" * 1000 + "ValueError: hunter2\0\n", ["hunter2"])
    assert excerpt.endswith("ValueError: [secret]")
    assert len(excerpt) == 2000
