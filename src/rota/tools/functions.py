"""Tools built from the functions passed to `Rota(functions=…)`.

They run on the host, so a job must be granted each of them.
"""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pydantic import PydanticUserError
from pydantic_core import to_jsonable_python

from rota.agent.tool import Json, Tool, build_tool
from rota.common.errors import BadInput, ExecutionError
from rota.domain import tool_allowlists
from rota.tools.dependencies import Dependencies
from rota.tools.masking import build_mask, mask_json
from rota.tools.tool_context import ToolContext

# A separate pool, because DBOS uses the default executor, which must not be exhausted.
_FUNCTION_POOL = ThreadPoolExecutor(32, "function")


def build_function_tool(function: Callable[..., Any]) -> Tool[ToolContext]:
    """Return a tool that calls `function` and masks secrets in its result or error.

    Raise BadInput if the function's name or signature is not valid for a tool.
    """
    name = getattr(function, "__name__", "")
    if not (name.isidentifier() and name.isascii()) or name in tool_allowlists.ALL_NAMES:
        raise BadInput(
            f"functions: {name!r} is not a valid tool name. Give the function another name: "
            "an ASCII identifier that no built-in tool uses."
        )
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    for parameter in parameters:
        if parameter.annotation is parameter.empty or parameter.kind not in _NAMED_PARAMETER_KINDS:
            raise BadInput(
                f"{name}: {parameter.name} must be a named parameter with a type annotation."
            )

    async def call_function(context: ToolContext, /, **arguments: Any) -> Json:
        mask = build_mask(*context.sandbox.grants.masked_values)
        bound_function = partial(function, **arguments)
        try:
            if inspect.iscoroutinefunction(function):
                result = await bound_function()
            else:
                result = await asyncio.get_running_loop().run_in_executor(
                    _FUNCTION_POOL, bound_function
                )
        except Exception as error:
            raise ExecutionError(mask(f"{type(error).__name__}: {error}")) from None
        return {
            "success": True,
            "result": mask_json(to_jsonable_python(result, fallback=str), mask),
        }

    try:
        return build_tool(
            name, inspect.getdoc(function), parameters, call_function, has_effects=True
        )
    except PydanticUserError:
        raise BadInput(f"{name} has a parameter whose type has no JSON schema.") from None


def get_granted_functions(
    dependencies: Dependencies, names: Sequence[str]
) -> dict[str, Tool[ToolContext]]:
    """Return the function tools of `dependencies` that `names` lists, keyed by name.

    Raise ExecutionError if a name is not registered.
    """
    if missing_names := [name for name in names if name not in dependencies.functions]:
        raise ExecutionError(
            f"functions: this server has no {missing_names[0]!r}. Every server on the database "
            "must be the program that passes it to Rota(functions=…)."
        )
    return {name: dependencies.functions[name] for name in names}


_NAMED_PARAMETER_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
