"""Change a project inside a sandbox, and check the change before answering.

    python examples/coding.py "Fix the failing test" ./project --model anthropic:claude-sonnet-4-6

It needs Linux and the package `bubblewrap`. Commands have no network and can change nothing of yours but the
project, so they run without approval. Git's own folder is read-only, so `git diff` shows what was done. The
exit status is 1 if the agent ran out of budget, or changed code and no check passed afterwards.
"""

import argparse
import sys
from pathlib import Path

from benthic import Budget, create_deep_agent
from benthic.backends import BubblewrapSandbox
from benthic.middleware import EnvironmentMiddleware, SyntaxCheckMiddleware, VerificationMiddleware

PROMPT = """You are a programmer, and the project is in /workspace.
Reproduce a fault before you fix it. Make the smallest change that does the job, in the project's style.
Run the tests, then say what you changed and what you checked."""


def build(model, sandbox):
    return create_deep_agent(
        model,
        system_prompt=PROMPT,
        backend=sandbox,  # a backend that runs commands adds the `execute` tool
        middleware=[EnvironmentMiddleware()],  # tells the model of the layout, the runtimes and git
        shared_middleware=[SyntaxCheckMiddleware(), VerificationMiddleware()],
        budget=Budget(max_model_calls=100, max_seconds=1800),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("project", type=Path)
    parser.add_argument("--model", help="by default, chosen by your API key")
    args = parser.parse_args()
    if not args.project.is_dir():
        parser.error(f"{args.project} is not a folder")

    with BubblewrapSandbox(args.project, read_only=list(args.project.glob(".git"))) as sandbox:
        result = build(args.model, sandbox).invoke({"messages": args.task})

    if result["stop_reason"]:
        sys.exit(f"Stopped early ({result['stop_reason']}). The changes so far are in {args.project}.")
    print(result["messages"][-1].text)
    if result.get("verification") == "unverified":
        sys.exit("Code changed, and no check passed afterwards.")


if __name__ == "__main__":
    main()
