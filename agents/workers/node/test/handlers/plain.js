import { Kind } from "agtp-host";

new Kind("plain").reading("FETCH", "/greetings/{name}", {}, ({ name }) => `hello, ${name}`);
