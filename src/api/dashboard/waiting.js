// Who waits for a place, and why.

import { named } from "./colours.js";
import { h, render } from "./dom.js";
import { duration, plural } from "./format.js";

/** @param {import("./types.js").Status} status */
export function showWaiting({ waiting, now }) {
  const items = waiting.map(({ model, requests, since, reason }) =>
    h(
      "li",
      { key: model },
      h(
        "div.spread",
        {},
        h("h3", {}, named(model), requests > 0 && h("span.quiet", {}, plural(requests, "request"))),
        h("b", {}, duration(now - since)),
      ),
      h("p.quiet", {}, reason),
    ),
  );
  render("waiting", items.length > 0 ? h("ol.queue", {}, items) : h("p.empty", {}, "Nobody is waiting."));
}
