// "Check this draw", with its words. The gateway serves it apart, because few buyers ask for it.

/**
 * Compares the buyer's place with the one that the public record gives.
 * @param {Model} model
 * @param {typeof compute} run
 * @returns {Promise<Phrase[]>} the verdict
 */
async function verify({ client, path, saved, entry, stop }, run) {
  const { code, body: record } = await client.call("GET", `${path}/draw`, {}, { anonymous: true });
  const savedHash = saved.get("seed_hash"), seedHash = savedHash ?? record.seed_hash, own = entry?.own;
  if (code !== "ok" || !own) throw new Error(code);
  /** @type {Phrase} */
  const guarantee = [`guarantee.${record.guarantee}`, `${record.beacon?.round ?? record.public_source}`];
  if (seedHash !== record.seed_hash) return [["check.changed"]];
  if (!record.seed || !own.place) return [["check.early", seedHash], guarantee];
  const place = await run("draw", { record, seedHash, number: own.number }, stop);
  if (place !== own.place) return [place ? ["check.differs", place] : ["check.broken"]];
  /** @type {Phrase[]} */
  const value = record.public_value ? [["check.value", record.public_value]] : [];
  return [["check.ok", place], [savedHash ? "check.saved" : "check.unsaved"], guarantee, ...value];
}

Object.assign(document.currentScript ?? {}, { exports: { messages: ENGLISH, verify } });
