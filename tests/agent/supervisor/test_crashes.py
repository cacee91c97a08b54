from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import crashes


def test_what_the_networks_helper_prints_is_no_crash_and_a_fault_in_a_library_is(tmp_path):
    folder = AttemptFolder(tmp_path)
    folder.supervisor_log.write_text("sent tapfd=7 for tap0\n")
    assert crashes.traceback_of(folder) == ""
    folder.supervisor_log.write_text("Fatal Python error: Segmentation fault\n")
    assert "Segmentation fault" in crashes.traceback_of(folder)


def test_the_owner_gets_the_end_of_a_long_traceback_without_the_tasks_secrets():
    told = crashes.for_the_owner("frame\n" * 1000 + "ValueError: hunter2\0\n", ["hunter2"])
    assert told.endswith("ValueError: [secret]")
    assert len(told) == 2000
