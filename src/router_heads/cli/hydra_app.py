"""Starts a Hydra command, with the user's config folders ahead of the built-in ones, and errors as short messages."""

import argparse
import re
import sys
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from router_heads.cli.installed import ROOT
from router_heads.errors import InputError, unknown
from router_heads.storage.process import environment

CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError)
_NAME_KEYS = ("pair", "study", "output_dir", "pairs")  # their values are names or paths
_USUAL_KEYS = (*_NAME_KEYS, "objective", "seed", "sweep", "split")  # users may mistake these for flags


class SweepsSource(ConfigSource):
    """Serves a `sweeps/` folder as the config group `sweep`."""

    @staticmethod
    def scheme() -> str:
        return "sweeps"

    def _file(self, config_path: str) -> Path:
        return Path(self.path, config_path.removeprefix("sweep/").removesuffix(".yaml") + ".yaml")

    def load_config(self, config_path: str) -> ConfigResult:
        text = self._file(config_path).read_text(encoding="utf-8")
        # Hydra's `# @package` directive, among the comments at the top of the file.
        package = re.match(r"(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)", text)
        header = {"package": package[1] if package else None}
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(text), header)

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith("sweep/") and self._file(config_path).is_file()

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", "sweep")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if config_path == "sweep" and results_filter != ObjectType.GROUP:
            return sorted(path.stem for path in Path(self.path).glob("*.yaml") if not path.stem.startswith("wandb_"))
        return ["sweep"] if config_path == "" and results_filter != ObjectType.CONFIG else []


class UsersFirst(SearchPathPlugin):
    """Puts the user's config folders, and the `sweeps/` folders, ahead of the built-in `conf/` in the search path.

    Left to Hydra, a built-in file would silently win over the user's file of the same name.
    """

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--config-dir", "-cd", type=Path)
        folders = [("sweeps", ROOT / "sweeps"), ("sweeps", Path("sweeps")), ("file", Path("conf"))]
        for scheme, folder in [*folders, ("file", parser.parse_known_args()[0].config_dir)]:
            if folder and folder.is_dir():
                search_path.prepend("router-heads", f"{scheme}://{folder.resolve()}")


def _quoted(argument: str) -> str:
    """Return an override with its names or paths in quotes, so that they stay text. Others are returned unchanged.

    Hydra's grammar would read `007` as 7 and refuse `café`.
    """
    key, _, value = argument.partition("=")
    if key not in _NAME_KEYS or not value or value == "null" or re.match(r"['\"$]|choice\(", value):
        return argument
    as_list = key == "pairs"
    is_one_path = key == "output_dir" or Path(value).exists()
    unbracketed = value.strip("[]") if as_list else value
    items = [value] if is_one_path else unbracketed.split(",")
    if any(item.strip().startswith(("'", '"')) for item in items):
        return argument
    text = ",".join("'" + item.strip().replace("'", "\\'") + "'" for item in items)
    return f"{key}=[{text}]" if as_list else f"{key}={text}"


def _maximising(arguments: list[str]) -> list[str]:
    """Return the arguments with Optuna set to maximise, if it is the sweeper and the user set no direction.

    A job returns its validation Score25, which Optuna would minimise by default.
    """
    if "hydra/sweeper=optuna" not in arguments:
        return arguments
    index = arguments.index("hydra/sweeper=optuna")
    is_set = any("hydra.sweeper.direction=" in argument for argument in arguments)
    return arguments if is_set else [*arguments[:index], "hydra.sweeper.direction=maximize", *arguments[index:]]


def _key_suggestion(key: str, error: Exception) -> str:
    """Return " Did you mean ...?" for an unknown key, or "" if no key of its group is close.

    The group comes from OmegaConf's error, which is the cause of Hydra's.
    """
    group = getattr(error.__cause__, "parent_node", None)
    if not isinstance(group, DictConfig):
        return ""
    missing_key = str(getattr(error.__cause__, "key", ""))
    close = get_close_matches(missing_key, [str(name) for name in group], n=1)
    return f" Did you mean {key.replace(missing_key, close[0], 1)!r}?" if close else ""


def short_error(error: Exception) -> InputError:
    """Return an error of Hydra, OmegaConf or YAML as an `InputError` of one line."""
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return unknown(group, name, error.options)
    text = str(error).strip()
    key = re.match(r"Could not override '(.+?)'\.\nTo append", text)
    if key:
        return InputError(f"Unknown key {key[1]!r}.{_key_suggestion(key[1], error)} --cfg job shows the keys.")
    if text.startswith("Ambiguous value for argument"):
        return InputError(f"{text.splitlines()[0]}: add -m to sweep over the values, or write a list as [a,b].")
    lines = [line for line in text.split("\n\n")[0].splitlines() if not line.startswith("See http")]
    return InputError("Cannot read the settings: " + " ".join(" ".join(lines).split()))


def as_dict(config: DictConfig) -> dict[str, Any]:
    """Return a config as a plain dict, with its interpolations resolved and without the `hydra` group."""
    values: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]), resolve=True
    )
    return dict(values)


def text_of(values: dict[str, Any], key: str) -> str:
    """Return a key's value, a name or a path, as text, since YAML may have read it as a number."""
    value = values.get(key)
    if value is None or isinstance(value, dict | list):
        raise InputError(f"{key} must be a name or a path; got {'null' if value is None else value}.")
    return str(value)


def refuse_other_keys(values: dict[str, Any], known: set[str], prefix: str = "") -> None:
    """Raise `InputError` if `values` has a key that is not `known`. `prefix` is their group's, as in "executor."."""
    unknown_keys = values.keys() - known
    if unknown_keys:
        raise unknown("key", f"{prefix}{min(unknown_keys, key=str)}", sorted(prefix + name for name in known))


def run(config_name: str, task: Callable[[DictConfig], Any], arguments: list[str]) -> None:
    """Compose the config from `arguments` and run `task` under Hydra. Mistakes in the config raise `InputError`."""
    flags = {argument.partition("=")[0] for argument in arguments} & {f"--{key}" for key in _USUAL_KEYS}
    if flags:
        flag = min(flags)
        raise InputError(f"{config_name} takes Hydra overrides: write {flag[2:]}=VALUE, not {flag}.")
    singular = {argument.lstrip("+").partition("=")[0] for argument in arguments} & {"objective", "pair", "seed"}
    if singular and config_name == "evaluate":
        raise InputError(f"evaluate takes a list: write {min(singular)}s=[...], or leave it out for the whole study.")
    mistakes: list[Exception] = []

    def guarded(config: DictConfig) -> Any:
        """Run the task. Outside a sweep, save a user's mistake to raise later: Hydra would print its own line too."""
        try:
            return task(config)
        except (InputError, OSError) as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise
            mistakes.append(error)
            return None

    Plugins.instance().register(SweepsSource)
    Plugins.instance().register(UsersFirst)
    original_argv = sys.argv
    sys.argv = [f"router-heads {config_name}", *map(_quoted, _maximising(arguments))]
    try:
        with environment(HYDRA_FULL_ERROR="1"):  # so that errors come here, not to Hydra's printer
            hydra.main(str(ROOT / "conf"), config_name, version_base="1.3")(guarded)()
    except CONFIG_ERRORS as error:
        raise short_error(error) from None
    except ValueError as error:
        if "No trials are completed" not in str(error):  # Optuna's words
            raise
        raise InputError("Every trial of the search failed; the causes are above.") from None
    finally:
        sys.argv = original_argv
    if mistakes:
        raise mistakes[0]
