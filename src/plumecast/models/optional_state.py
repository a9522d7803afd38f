"""A module that files from before its introduction can still be loaded into."""

from typing import Any

from torch import nn


class OptionalState(nn.Module):
    """Keeps its initial state if a `state_dict` has no entry for it. A partial one still raises."""

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_insert_initial_state)


def _insert_initial_state(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    if not any(name.startswith(prefix) for name in state):
        state.update(module.state_dict(prefix=prefix))
