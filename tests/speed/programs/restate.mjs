// What the stock kind `memory` does for SET, and what chat.py does, as Restate objects. It prints its address.
import { once } from "node:events";
import http2 from "node:http2";
import net from "node:net";
import * as restate from "@restatedev/restate-sdk";

const notes = restate.object({
  name: "notes",
  handlers: {
    set: async (context, { value }) => {
      context.set("greeting", value);
      return { key: "greeting" };
    },
  },
});

async function ask(port) {
  const socket = net.connect(port, "127.0.0.1");
  socket.write("chat -\n");
  const [answer] = await once(socket, "data");
  socket.destroy();
  return Number(answer);
}

const chat = restate.object({
  name: "chat",
  handlers: {
    converse: async (context, { value }) => {
      for (let step = 0; step < 5; step++) await context.run("ask", () => ask(value));
      return {};
    },
    idle: async (context, { value }) => {
      for (let step = 0; step < value; step++) await context.run("nothing", async () => 1);
      return {};
    },
  },
});

const server = http2.createServer(restate.createEndpointHandler({ services: [notes, chat] }));
server.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${server.address().port}`));
