"""The prompt section that describes the sandbox, which saves the model steps of exploration."""

from collections.abc import Collection

from rota.agent.prompts import render_prompt
from rota.domain import tool_allowlists
from rota.sandbox import proxy
from rota.sandbox.manager import Sandbox


def describe_environment(sandbox: Sandbox, tools: Collection[str]) -> str:
    """Return a prompt that describes `sandbox`, or "" if none of `tools` uses the sandbox."""
    if not {
        *tool_allowlists.COMMANDS,
        *tool_allowlists.FILES,
        *tool_allowlists.SUBAGENTS,
    }.intersection(tools):
        return ""
    grants, workspace = sandbox.grants, sandbox.workspace
    hosts = ", ".join(map(str, grants.policy.hosts))
    if grants.policy.is_restricted:
        network = f"only {hosts}" if hosts else "none"
    else:
        network = "public addresses" + (f", and {hosts}" if hosts else "")
    lines = [
        render_prompt(
            "sandbox",
            cwd=sandbox.cwd,
            output=sandbox.get_inner_path(workspace.output_directory),
            network=network,
        )
    ]
    if grants.mounts:
        lines.append(f"Read-only: {', '.join(mount.target for mount in grants.mounts)}.")
    if grants.secrets:
        lines.append(f"Secrets in the environment, masked in output: {', '.join(grants.secrets)}.")
    for tunnel in proxy.list_tunnels(grants.policy):
        if not tunnel.is_transparent:
            lines.append(
                f"For plain TCP to {tunnel.target}, connect to {tunnel.address}:{tunnel.port}."
            )
    return "\n".join(lines)
