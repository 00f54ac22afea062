"""Answer a question from a folder of documents, in a report that cites them.

    python examples/research.py "Why did churn rise?" ./documents ./out --model anthropic:claude-sonnet-4-6

A lead splits the question up, and researchers work on the parts in parallel. Each leaves its notes in a file
and returns a few lines, so the lead's context stays small however much they read. The documents can't be
changed. To search the web too, pass your search function to `build` in `tools`.
"""

import argparse
import sys
from pathlib import Path

from benthic import Budget, FilesystemPermission, create_deep_agent
from benthic.backends import CompositeBackend, FilesystemBackend

LEAD = """You lead research on the documents in /sources/.
Split the question into parts that don't overlap, and give each to a researcher, all in one reply.
Read their notes, then write /report.md: the answer first, then the evidence, then what is still unknown.
Cite a file and a line for every claim. End with the answer in two or three sentences."""

RESEARCHER = """Answer one question from the documents in /sources/. Search with grep, then read the hits.
Write your findings to a new file in /notes/, each with an exact quotation, its file and its line.
Say so when sources disagree or are silent. Reply with the path of your notes and a short summary."""


def build(model, sources: Path, output: Path, tools=()):
    researcher = {
        "name": "researcher",
        "description": "Answers one narrow question from the sources, and saves notes with quotations.",
        "system_prompt": RESEARCHER,
        "tools": list(tools),
    }
    return create_deep_agent(
        model,
        system_prompt=LEAD,
        subagents=[researcher],
        backend=CompositeBackend(FilesystemBackend(output), {"/sources/": FilesystemBackend(sources)}),
        permissions=[FilesystemPermission(["write"], ["/sources/**"], "deny")],
        budget=Budget(max_model_calls=100),  # the researchers' calls count too
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("sources", type=Path, help="the folder to read")
    parser.add_argument("output", type=Path, help="the folder for report.md and the notes")
    parser.add_argument("--model", help="by default, chosen by your API key")
    args = parser.parse_args()
    if not args.sources.is_dir():
        parser.error(f"{args.sources} is not a folder")
    args.output.mkdir(parents=True, exist_ok=True)

    result = build(args.model, args.sources, args.output).invoke({"messages": args.question})
    if result["stop_reason"]:
        sys.exit(f"Stopped early ({result['stop_reason']}). The work so far is in {args.output}.")
    print(result["messages"][-1].text)


if __name__ == "__main__":
    main()
