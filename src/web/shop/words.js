// The demo shop's language. The page is written in English, and each text is its own key.

/** @type {Record<string, string>} */
const CHINESE = {
  "Dropgate demo shop": "Dropgate 演示商店",
  "demo shop": "演示商店",
  "Sign in": "登录",
  "Sign out": "退出",
  "Three drops.": "三场抢购，",
  "Three ways to be fair.": "三种公平。",
  "Sign in under any name and try to get one. The gateway, the stock and the orders are real; the money is not.":
    "用任意名字登录即可参与。网关、库存和订单都是真的，只是不收钱。",
  "A simulated crowd is buying too": "模拟用户也在抢购",
  "First come": "先到先得",
  "Waiting room": "排队",
  Lottery: "抽签",
  "A phone, from the back and the front": "手机的正面和背面",
  "Two concert tickets": "两张演唱会门票",
  "ONE NIGHT": "仅此一夜",
  "ADMIT ONE": "一人一票",
  "An orange sneaker": "一只橙色球鞋",
  "Phone, 256 GB": "手机 256 GB",
  "Concert ticket": "演唱会门票",
  "Sneakers, limited run": "限量球鞋",
  "Whoever asks first gets it. Unpaid units go back on sale.": "先到先得，未付款的商品会重新开售。",
  "Everyone there at the opening is shuffled, then let in by turns.": "开售时随机排序，依次购买。",
  "Rank your sizes. Nobody races, and anyone can check the draw.": "按志愿选择尺码，无需拼手速，人人可验证抽签。",
  "New round": "新一轮",
  "Put it on your own page": "放到您自己的页面上",
  "Each panel above is one element, served by the gateway.": "上面每个面板都只是一个元素，由网关提供。",
  Checkout: "结账",
  "This page stands for your shop's own. It takes the payment, then tells Dropgate with one call.":
    "本页代表您商店自己的结账页：收款后，只需调用一次即可通知 Dropgate。",
  Item: "商品",
  Order: "订单",
  Status: "状态",
  Total: "合计",
  "Time to pay": "剩余付款时间",
  Pay: "付款",
  "Cancel the order": "取消订单",
  "Back to the shop": "返回商店",
  "Any name will do. Only the demo signs people in like this.": "任意名字即可。只有演示才这样登录。",
  Name: "名字",
  Continue: "继续",
  "Not now": "暂不",
  "Being confirmed": "确认中",
  "Waiting for payment": "待付款",
  Paid: "已付款",
  "Not paid in time": "超时未付款",
  Cancelled: "已取消",
  Refunded: "已退款",
  "Not confirmed": "未能确认",
  "Sign in to see this order": "请登录后查看订单",
  "You have no such order": "您没有该订单",
  "No answer yet. Trying again…": "暂无响应，正在重试…",
  "The demo does not answer. Is it still running?": "演示程序没有响应，它还在运行吗？",
};

/** @param {string} english */
export const say = (english) => (document.documentElement.lang === "en" ? english : (CHINESE[english] ?? english));

/** The page's own texts and labels, each with the English that it was written in. */
const written = (() => {
  /** @type {Node[]} */
  const nodes = [];
  for (const walker = document.createTreeWalker(document, NodeFilter.SHOW_TEXT); walker.nextNode(); ) nodes.push(walker.currentNode);
  for (const element of document.querySelectorAll("[aria-label], drop-gate")) nodes.push(...element.attributes);
  return nodes.map((node) => ({ node, text: node.nodeValue ?? "" })).filter(({ text }) => Object.hasOwn(CHINESE, text.trim()));
})();

/** @param {string} language */
export function translate(language) {
  document.documentElement.lang = language;
  for (const { node, text } of written) node.nodeValue = text.replace(text.trim(), say);
}
