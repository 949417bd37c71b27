// Loaded before each Node program that these tests start.
import net from "node:net";

// server-everything takes a port but no host, and would listen on every interface.
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  const callbacks = rest.filter((argument) => typeof argument === "function");
  this.once("listening", () => console.log(`listening on ${this.address().address}`));
  return listen.call(this, Number(port), "127.0.0.1", ...callbacks);
};
