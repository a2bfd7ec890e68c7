"""Pickling work so that a worker can run it with the installed packages alone."""

import io
import site
import sys
import sysconfig
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ray import cloudpickle

from whyood.errors import WhyoodError, first_line


def pack_work(work: Any) -> bytes:
    """Pickle work for a worker. The user's own classes and functions go by value, since only this machine has them."""
    before, file = cloudpickle.list_registry_pickle_by_value(), io.BytesIO()

    class Pickler(cloudpickle.CloudPickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType | ModuleType):
                module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
                if module is not None and _is_users(module):
                    cloudpickle.register_pickle_by_value(module)
            return super().reducer_override(value)

    try:
        Pickler(file).dump(work)
    except Exception as error:  # whatever the user's objects raise
        raise WhyoodError(f"can't send the model to the Ray cluster: {first_line(error)}") from error
    finally:
        for name in cloudpickle.list_registry_pickle_by_value() - before:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return file.getvalue()


@cache
def _is_users(module: ModuleType) -> bool:
    file = Path(vars(module).get("__file__") or "")
    installed: list[Any] = [
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
        *_list_install_folders(),
    ]
    ours = module.__name__.partition(".")[0] == "whyood"
    return file.is_absolute() and file.suffix == ".py" and not ours and not any(map(file.is_relative_to, installed))


@cache
def _list_install_folders() -> set[Path]:
    """List the folders that pip has installed into, also those reached through PYTHONPATH or a .pth file."""
    return {Path(str(package.locate_file(""))).absolute() for package in distributions() if package.read_text("RECORD")}
