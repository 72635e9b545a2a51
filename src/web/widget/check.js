// "Check this draw", with its words. The gateway serves it apart, because few buyers ask for it.

/** @type {typeof MESSAGES} */
const CHECK_MESSAGES = {
  "check.early": ["The draw has not been made yet. Its seed's hash is {n}.", "尚未抽签。种子的哈希为 {n}。"],
  "check.ok": ["Your browser recomputed the draw: place {n} is right.", "您的浏览器已重新计算：第 {n} 位，结果一致。"],
  "check.saved": ["The seed is the one that was fixed before you entered.", "种子与您报名时的一致。"],
  "check.unsaved": ["This browser did not see the seed's hash before the draw.", "本浏览器未在抽签前保存种子的哈希。"],
  "check.changed": ["The check failed: the seed has changed since you entered.", "验证失败：种子与您报名时的不一致。"],
  "check.broken": ["The check failed: the draw's record is not consistent.", "验证失败：抽签记录不一致。"],
  "check.differs": ["The check failed: your place should be {n}.", "验证失败：您应为第 {n} 位。"],
  "guarantee.operator": ["The shop knew the seed, so you have to trust it not to steer the draw.", "商家事先知道种子，您需信任商家未操纵抽签。"],
  "guarantee.public_source": ["The shop cannot steer the draw if it enters this value truly: {n}", "只要如实录入以下公开值，商家就无法操纵抽签：{n}"],
  "guarantee.beacon": ["The shop cannot steer the draw: it uses round {n} of the public drand beacon.", "商家无法操纵抽签：使用 drand 公开随机数第 {n} 轮。"],
};

/**
 * Compares the buyer's place with the one that the public record gives.
 * @param {Model} model
 * @param {typeof compute} run
 * @returns {Promise<Phrase[]>} the verdict
 */
async function verify({ client, path, saved, entry, stop }, run) {
  const { code, body: record } = await client.call("GET", `${path}/draw`, {}, { anonymous: true });
  const savedHash = saved.get("seed_hash"), seedHash = savedHash ?? record.seed_hash, { own } = entry;
  if (code !== "ok" || !own) throw new Error(code);
  /** @type {Phrase} */
  const guarantee = [`guarantee.${record.guarantee}`, `${record.beacon?.round ?? record.public_source}`];
  if (seedHash !== record.seed_hash) return [["check.changed"]];
  if (!record.seed || !own.place) return [["check.early", seedHash], guarantee];
  const place = await run("draw", { record, seedHash, number: own.number }, stop);
  if (place !== own.place) return [place ? ["check.differs", place] : ["check.broken"]];
  return [["check.ok", place], [savedHash ? "check.saved" : "check.unsaved"], guarantee];
}

Object.assign(document.currentScript ?? {}, { exports: { messages: CHECK_MESSAGES, verify } });
