from gputide.core.projects import detection
from gputide.core.projects.folder import ProjectFolder
from tests.support.projects import write_files


def read_project(folder, files, command=("true",), left_out=(), **choices):
    write_files(folder, files)
    return detection.read(ProjectFolder(folder, files.keys() - set(left_out)), command, **choices)
