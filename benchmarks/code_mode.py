"""The input tokens of a scripted job over 100 records, with direct calls and with `run_code`.

    python -m benchmarks.code_mode

The real Anthropic client talks to a loopback server that plays a scripted model and prices each request as
a prefix cache would. The job is to total the overdue orders.
"""

import json

from benthic import create_deep_agent
from benthic.middleware import CodeModeMiddleware
from benthic.testing import call
from tests.support.prefix_cache import PrefixCache
from tests.support.providers import ModelServer

RECORDS = 100
SCRIPT = """\
orders = [get_order(order_id=each) for each in list_orders()]
print(sum(order["amount"] for order in orders if order["status"] == "overdue"))
"""


def list_orders() -> list[int]:
    """List the ids of all orders."""
    return list(range(RECORDS))


def get_order(order_id: int) -> dict:
    """Get one order."""
    return {
        "id": order_id,
        "customer": f"Customer {order_id * 7 % 31}",
        "status": "overdue" if order_id % 3 == 0 else "paid",
        "amount": 20 + order_id * 13 % 200,
        "placed": f"2025-{order_id % 12 + 1:02}-{order_id % 28 + 1:02}",
    }


def run(replies, middleware):
    """The cache that priced the run, and the tools' results."""
    cache = PrefixCache()
    with ModelServer([*replies, "Done."], usage=cache) as server:
        agent = create_deep_agent(server.client("anthropic"), [list_orders, get_order], middleware=middleware)
        state = agent.invoke({"messages": ["What do the overdue orders come to?"]})
    return cache, [message.text for message in state["messages"] if message.type == "tool"]


def main():
    calls = [call("get_order", order_id=each) for each in list_orders()]
    one_by_one, results = run([call("list_orders"), *calls], [])
    together, _ = run([call("list_orders"), calls], [])
    scripted, printed = run([call("run_code", code=SCRIPT)], [CodeModeMiddleware()])
    total = sum(order["amount"] for order in map(json.loads, results[1:]) if order["status"] == "overdue")
    assert printed == [str(total)], printed
    print("| Calls | Requests | Input tokens | Billed with a cache |\n|---|---|---|---|")
    for label, cache in (("One a reply", one_by_one), ("All in one reply", together), ("Script", scripted)):
        sent = sum(usage.input for usage in cache.usages)
        print(f"| {label} | {len(cache.usages)} | {sent:,} | {cache.bill:,.0f} |")


if __name__ == "__main__":
    main()
