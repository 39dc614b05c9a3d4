"""torch.compile, on machines that may lack what it needs."""

from collections.abc import Callable
from typing import Any

import torch

from shuffleformer.console import say


class CompiledIfPossible:
    """Calls the compiled function; where there is no C++ compiler or working Triton, says so once and runs it plain."""

    def __init__(self, function: Callable[..., Any], *, frozen: bool = False, **options: Any) -> None:
        """`frozen` takes the weights for constants, so that they are folded and packed once."""
        self._plain, self._frozen = function, frozen
        self._compiled: Callable[..., Any] | None = torch.compile(function, **options)

    @property
    def has_failed(self) -> bool:
        return self._compiled is None

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is not None:
            try:
                # The tracer reads this from the global settings, and not from the options.
                with torch._inductor.config.patch(freezing=self._frozen):
                    return self._compiled(*arguments)
            except torch._dynamo.exc.ShortenTraceback as error:
                say(f"Running without torch.compile, which failed: {str(error).strip().splitlines()[0]}")
                self._compiled = None
        return self._plain(*arguments)
