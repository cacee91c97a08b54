"""Putting the add-ons into a task's box, as a package that is found through PYTHONPATH."""

from importlib import resources

from gputide.agent.state.state_files import AttemptFolder

FOLDER_IN_BIN = "add_ons"

# Lightning is published under two names, each with its own classes.
_MODULE_BY_LIGHTNING_NAME = {"lightning.pytorch": "gputide_lightning", "pytorch_lightning": "gputide_pytorch_lightning"}
_METADATA = "Metadata-Version: 2.1\nName: gputide-add-ons\nVersion: 1\n"


def write_add_ons(folder: AttemptFolder) -> None:
    add_ons = folder.box / "bin" / FOLDER_IN_BIN
    package_info = add_ons / "gputide_add_ons-1.dist-info"
    callback = resources.files(__package__).joinpath("lightning_callback.py").read_text()
    text_by_path = {package_info / "METADATA": _METADATA}
    entry_points = ""
    for lightning_name, module in _MODULE_BY_LIGHTNING_NAME.items():
        text_by_path[add_ons / f"{module}.py"] = callback.replace("lightning.pytorch", lightning_name)
        entry_points += f"[{lightning_name}.callbacks_factory]\ngputide = {module}:GputideProgress\n"
    text_by_path[package_info / "entry_points.txt"] = entry_points

    for directory in (add_ons, package_info):
        directory.mkdir(exist_ok=True)
        directory.chmod(0o755)
    for path, text in text_by_path.items():
        path.write_text(text)
        path.chmod(0o644)
