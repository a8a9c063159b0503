// The conformance suite's mock servers listen on every interface. Preloaded, this keeps them on loopback.
const { Server } = require("node:net");

const listen = Server.prototype.listen;

Server.prototype.listen = function (port, ...rest) {
  if (typeof port !== "number") throw new Error("loopback.cjs only knows listen(port, ...)");
  if (typeof rest[0] === "string") rest.shift();
  return listen.call(this, port, "127.0.0.1", ...rest);
};
