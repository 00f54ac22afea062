"""What tool search costs and finds among 1,000 tools. A model wrote the tools and the requests.

python -m benchmarks.tool_search [tuning | held_back] [--embeddings] [--misses] [--schemas]
"""

import argparse
import json
from pathlib import Path

from langchain_core.embeddings import Embeddings
from langchain_core.tools import StructuredTool

from benthic import create_deep_agent
from benthic.middleware import ToolSearchMiddleware
from benthic.middleware.tool_search import ToolIndex
from benthic.text.tokens import count_tokens
from tests.support.providers import ModelServer

CATALOG = Path(__file__).with_name("tool_catalog")


def rows(name):
    lines = (CATALOG / f"{name}.txt").read_text().splitlines()
    return [line.split(" | ") for line in lines if not line.startswith("#")]


def catalog():
    """Tools with JSON schemas, as an MCP server gives them. Each answers with its name and arguments."""
    tools = []

    def add(name, description, fields):
        properties = {field: {"type": "string"} for field in fields}
        tools.append(
            StructuredTool(
                name=name,
                description=description,
                args_schema={"type": "object", "properties": properties},
                func=lambda **args: f"{name} ran with {args}",
            )
        )

    for service, about, objects, actions in rows("tools"):
        place = f"in {service} ({about})."
        for kind, fields in (each.split(": ") for each in objects.split("; ")):
            words, fields = kind.replace("_", " "), fields.split()
            add(f"{service}_list_{plural(kind)}", f"List {plural(words)} {place}", ["limit", "cursor"])
            add(f"{service}_create_{kind}", f"Create a new {words} {place}", fields)
            add(f"{service}_update_{kind}", f"Update an existing {words} {place}", ["id", *fields])
            add(f"{service}_delete_{kind}", f"Delete the given {words} {place}", ["id"])
        for action, description in (each.split(": ") for each in actions.split("; ")):
            add(f"{service}_{action}", f"{description} {place}", ["target", "options"])
    return tools


def plural(noun):
    if noun.endswith("y") and noun[-2] not in "aeou":
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch")) else "s")


def schema_tokens(tools, middleware):
    """The tools of one request, as the real OpenAI client sends them."""
    with ModelServer(["Done."]) as server:
        create_deep_agent(server.client("openai"), tools, middleware=middleware).invoke({"messages": ["Hi."]})
    return count_tokens(json.dumps(server.requests[0].body["tools"]))


class MiniLM(Embeddings):
    """all-MiniLM-L6-v2, which needs the extra `embeddings`."""

    def __init__(self):
        from benthic.memory.index import LocalModels

        self._models = LocalModels()

    def embed_documents(self, texts):
        return self._models._embed(texts).tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def rankers(tools, with_embeddings):
    """Functions from a request to the five best tools, by name."""
    words = ToolIndex(tools)
    found = {"Benthic": lambda query: words.search(query, 5)}
    if with_embeddings:
        meaning = ToolIndex(tools, MiniLM())
        found["Benthic with embeddings"] = lambda query: meaning.search(query, 5)
    try:
        from langchain.agents.middleware.tool_search import BM25ToolRetriever
    except ImportError:  # LangChain 1.5 has none
        return found
    theirs = BM25ToolRetriever()
    found["LangChain's BM25"] = lambda query: [hit.tool for hit in theirs.retrieve(query, tools, None)]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", nargs="?", choices=["tuning", "held_back"], default="tuning")
    parser.add_argument("--embeddings", action="store_true", help="Also rank with a local embedding model.")
    parser.add_argument("--misses", action="store_true", help="Print the requests whose tool wasn't found.")
    parser.add_argument("--schemas", action="store_true", help="Also count the tokens of a request's tools.")
    options = parser.parse_args()
    tools, requests = catalog(), rows(options.requests)
    assert {wanted for wanted, _ in requests} <= {tool.name for tool in tools}
    print(f"{len(tools)} tools, {len(requests)} requests")
    for label, rank in rankers(tools, options.embeddings).items():
        ranked = [(wanted, query, [tool.name for tool in rank(query)]) for wanted, query in requests]
        first = sum(names[:1] == [wanted] for wanted, _, names in ranked)
        misses = [each for each in ranked if each[0] not in each[2]]
        print(f"{label}: first {first}, in the top five {len(ranked) - len(misses)}")
        for miss in misses if options.misses and label.startswith("Benthic") else ():
            print("   ", *miss)
    if options.schemas:
        print("Tokens of schemas with no added tool:", schema_tokens([], []))
        print("With all listed:", schema_tokens(tools, []))
        print("With tool search:", schema_tokens(tools, [ToolSearchMiddleware()]))


if __name__ == "__main__":
    main()
