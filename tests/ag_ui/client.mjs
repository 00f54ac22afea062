// Drives an endpoint with AG-UI's official client, which refuses any stream that breaks the protocol.
// Usage: node client.mjs FOLDER_WITH_NODE_MODULES URL. It prints what the client saw, as JSON.
import { createRequire } from "node:module";

const [folder, url] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${folder}/`)("@ag-ui/client");
const headers = { Authorization: "ann", "Content-Type": "application/json" };
const post = (path, body) => fetch(`${url}threads/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
const seen = {};

async function run(agent, name, parameters = {}, onEvent = () => {}) {
  const events = [];
  await agent.runAgent(parameters, {
    async onEvent({ event }) {
      events.push(event);
      await onEvent(event);
    },
  });
  seen[name] = { events, messages: structuredClone(agent.messages), state: agent.state };
}

function saying(text, agent = new HttpAgent({ url, headers, threadId: text })) {
  agent.addMessage({ id: `said-${text}`, role: "user", content: text });
  return agent;
}

const answer = (agent, payload) => ({
  resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload })),
});
const whenItWaits = (act) => (event) => event.type === "CUSTOM" && event.name === "waiting" && act();

let agent = saying("plan");
await run(agent, "plan");
await run(saying("hello", agent), "second turn");

agent = saying("delegate");
await run(agent, "paused");
await run(agent, "approved", answer(agent, { approved: true }));

agent = saying("ask");
await run(agent, "asked");
await run(agent, "answered", answer(agent, { decisions: [{ type: "respond", message: "Blue." }] }));

await run(saying("steer me"), "steered", {}, whenItWaits(() => post("steer me/steer", { text: "hello" })));
await run(saying("cancel me"), "cancelled", {}, whenItWaits(() => post("cancel me/cancel")));
await run(saying("fail"), "failed");

console.log(JSON.stringify(seen));
