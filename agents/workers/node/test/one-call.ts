// Makes one call with the client, and prints how that ended. `tests/blackbox/languages` runs it against a host that lies.

import { Client } from "../src/client/index.ts";

const [folder, address, method, path] = process.argv.slice(2);
const client = Client.fromDir(folder, { agent: "anonymous", address });
const ended = await client.call(method, path).then(
  ({ status }) => ({ status }),
  (error) => ({ error: error.name, message: error.message }),
);
client.close();
console.log(JSON.stringify(ended));
