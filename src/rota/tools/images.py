"""The tool that generates images. Each is saved in /output, for a report or a reply to attach."""

import re
from typing import Annotated, cast

from pydantic import Field
from pydantic_ai.images import ImageGenerationAspectRatio, ImageGenerationSettings

from rota.agent import images
from rota.agent.tool import ToolOutput, tool
from rota.common.errors import BadInput, ExecutionError
from rota.domain.records import generate_id
from rota.sandbox.shell import Shell
from rota.tools.scripts import run_sandbox_script
from rota.tools.tool_context import NonEmptyString, ToolContext
from rota.tools.toolset import Toolset

MAX_EDGE_PIXELS = 2_048


@tool("generateImage", has_effects=True)
async def generate_image(
    context: ToolContext,
    prompt: Annotated[NonEmptyString, Field(max_length=4_000)],
    n: Annotated[int, Field(ge=1, le=4)] = 1,
    size: str | None = None,
    aspect_ratio: str | None = None,
) -> ToolOutput:
    """Make pictures, with a size like 1024x1024 or an aspectRatio like 16:9."""
    image_settings = _build_image_settings(size, aspect_ratio)
    model, price = await context.dependencies.models.load_image_model()
    paths: list[str] = []
    for _ in range(n):
        try:
            image = await images.generate_image(
                model, price, context.budget, context.transcript, prompt, image_settings
            )
        except ExecutionError as error:
            if not paths:
                raise
            return build_image_output(
                paths, warning=f"Only {len(paths)} of {n} images were generated. {error}"
            )
        paths.append(await save_image(context, prompt, image.format, image.data))
    return build_image_output(paths)


def _build_image_settings(size: str | None, aspect_ratio: str | None) -> ImageGenerationSettings:
    """Validate `size` and `aspect_ratio`, and return the corresponding generation settings."""
    if size and aspect_ratio:
        raise BadInput("Pass either `size` or `aspectRatio`, not both.")
    if not size:
        return (
            {"aspect_ratio": cast(ImageGenerationAspectRatio, aspect_ratio)} if aspect_ratio else {}
        )
    match = re.fullmatch(r"([1-9]\d{1,3}) ?[xX] ?([1-9]\d{1,3})", size)
    if not match or max(map(int, match.groups())) > MAX_EDGE_PIXELS:
        raise BadInput(
            "`size` must be WIDTHxHEIGHT, such as 1024x1024, "
            f"with at most {MAX_EDGE_PIXELS} pixels per side."
        )
    return {"dimensions": (int(match[1]), int(match[2]))}


async def save_image(context: ToolContext, title: str, extension: str, data: bytes) -> str:
    """Write `data` to a file in /output named after `title`, with `extension`; return its path."""
    name = "-".join([*re.findall(r"\w+", title.lower()[:40])[:5], generate_id()[:4]])
    output_directory = context.sandbox.get_inner_path(context.sandbox.workspace.output_directory)
    path = f"{output_directory}/{name}.{extension}"
    await run_sandbox_script(Shell(context.sandbox), 'cat >"$1"', path, stdin=data)
    return path


def build_image_output(paths: list[str], **extra_fields: str) -> ToolOutput:
    """Return a tool output that lists the image `paths` and includes `extra_fields`.

    `paths` is also stored in the metadata, so that the report or reply can attach the images.
    """
    note = "Nobody has seen them yet. Send them as the `files` of your report or reply."
    return ToolOutput(
        {"success": True, "files": paths, "note": note, **extra_fields},
        metadata={"pictures": paths},
    )


TOOLSET = Toolset([generate_image], is_configured=lambda settings: bool(settings.image_model))
