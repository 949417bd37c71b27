// Loaded before each Node program that these tests start.
import fs from "node:fs";
import { register } from "node:module";
import net from "node:net";

// server-everything takes a port but no host, and would listen on every interface.
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  const callbacks = rest.filter((argument) => typeof argument === "function");
  this.once("listening", () => console.log(`listening on ${this.address().address}`));
  return listen.call(this, Number(port), "127.0.0.1", ...callbacks);
};

// The conformance suite imports fs.globSync, which is new in Node 22, for a command that these tests don't use.
if (!fs.globSync && process.argv[1].includes("conformance")) {
  const source = (text) => `data:text/javascript,${encodeURIComponent(text)}`;
  const widened = source(`export * from "node:fs"; export const globSync = undefined;`);
  register(
    source(`export const resolve = (name, context, next) => {
      const asked = name === "fs" && context.parentURL.includes("/conformance/dist/");
      return next(asked ? ${JSON.stringify(widened)} : name, context);
    };`),
  );
}
