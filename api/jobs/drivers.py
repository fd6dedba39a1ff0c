"""What corral's own agent can run. A mistake in a task's Config is found here, and not on the node."""

from corral.api.findings import Findings, quoted
from corral.api.jobs.config_reader import Block, review_config
from corral.api.jobs.driver_configs import DOCKER, RAW_EXEC, DockerConfig, RawExecConfig
from corral.fsm.records.task import Task

_CONFIGS: dict[str, type[Block]] = {RAW_EXEC: RawExecConfig, DOCKER: DockerConfig}


def check_config(task: Task, path: str, errors: Findings) -> None:
    if shape := _CONFIGS.get(task.driver):
        review_config(shape, task.config, f"{path}.Config", task.driver, errors, Findings())


def add_driver_warnings(task: Task, path: str, warnings: Findings) -> None:
    if task.driver not in _CONFIGS:
        warnings.add(
            f"{path}.Driver",
            f"corral's agent has only {' and '.join(_CONFIGS)}; "
            f"the task waits for a node with {quoted(task.driver)}",
        )
        return
    path = f"{path}.Config"
    config = review_config(_CONFIGS[task.driver], task.config, path, task.driver, Findings(), warnings)
    if isinstance(config, DockerConfig):
        for key, cause in config.obstacles().items():
            warnings.add(f"{path}.{key}", f"{cause}, so the task will fail to start")
