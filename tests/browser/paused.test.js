// A product that is paused by itself, in a sale with more products than its document lists.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { shopForSuite } from "./harness.js";

describe("a sale of 150 products", () => {
  const { gateway, visit } = shopForSuite();

  it("shows the pause of a product beyond the first 100, sells its neighbour, and sells it once it resumes", async () => {
    await gateway.addSale({ id: "many", products: Array.from({ length: 150 }, (_, n) => ({ id: `p${n}`, stock: 2, price: 100 })) });
    await gateway.admin("POST", "/sales/many/pause?product=p120");
    const { page, gates: [paused, neighbour] } = await visit("many", "ann", { products: ["p120", "p121"] });
    await paused.shows(/paused/i);
    assert.equal(await paused.element.getByRole("button", { name: "Buy now", disabled: false }).count(), 0);
    await neighbour.element.getByRole("button", { name: "Buy now", disabled: false }).waitFor();

    await gateway.admin("POST", "/sales/many/resume?product=p120");
    await paused.win();
    assert.deepEqual((await gateway.orders("many")).map(({ product }) => product), ["p120"]);
    await page.finish();
  });
});
