// What the stock kind `memory` does for SET, as a Restate object. It prints its address.
import http2 from "node:http2";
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

const server = http2.createServer(restate.createEndpointHandler({ services: [notes] }));
server.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${server.address().port}`));
