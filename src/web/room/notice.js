// Shows the place and the wait over the page. It is not modal, because cached pages and the widget work meanwhile.
/* exported showNotice, hideNotice */

/** @type {Record<string, string[]>} the title, the advice, and the labels of the place and of the wait */
const NOTICE_TEXTS = {
  en: ["You are in line", "Keep this page open. It goes on by itself.", "Your place", "Estimated wait"],
  de: ["Sie sind in der Warteschlange", "Lassen Sie diese Seite geöffnet. Es geht automatisch weiter.", "Ihr Platz", "Geschätzte Wartezeit"],
  es: ["Estás en la cola", "Deja esta página abierta. Continuará automáticamente.", "Tu puesto", "Espera estimada"],
  fr: ["Vous êtes dans la file d’attente", "Gardez cette page ouverte. Elle reprendra automatiquement.", "Votre place", "Attente estimée"],
  it: ["Sei in coda", "Tieni aperta questa pagina. Proseguirà da sola.", "Il tuo posto", "Attesa stimata"],
  ja: ["順番待ち中です", "このページを開いたままお待ちください。自動的に再開します。", "あなたの順番", "待ち時間の目安"],
  ko: ["대기 중입니다", "이 페이지를 열어 두세요. 자동으로 계속됩니다.", "내 순서", "예상 대기 시간"],
  nl: ["Je staat in de wachtrij", "Houd deze pagina open. Je gaat vanzelf verder.", "Je plaats", "Geschatte wachttijd"],
  pl: ["Jesteś w kolejce", "Nie zamykaj tej strony. Przejdziesz dalej automatycznie.", "Twoje miejsce", "Szacowany czas"],
  pt: ["Você está na fila", "Mantenha esta página aberta. Ela continuará sozinha.", "Sua posição", "Espera estimada"],
  zh: ["正在排队", "请保持页面打开，轮到您时将自动继续。", "您的位置", "预计等待"],
};

/** @type {{host: HTMLElement, language: string, place: HTMLElement, wait: HTMLElement} | undefined} */
let shownNotice;

/** @type {(tag: string, properties: object, ...children: (Node | string)[]) => HTMLElement} */
function noticePart(tag, properties, ...children) {
  const part = Object.assign(document.createElement(tag), properties);
  part.append(...children);
  return part;
}

function buildNotice() {
  const [wanted] = (document.documentElement.lang || navigator.language).toLowerCase().split(/[-_]/);
  const language = Object.hasOwn(NOTICE_TEXTS, wanted) ? wanted : "en", [title, advice, placeLabel, waitLabel] = NOTICE_TEXTS[language];
  const [host, place, wait] = ["drop-room", "dd", "dd"].map((tag) => noticePart(tag, {}));
  // The figures are outside the alert, so that a screen reader does not speak at every poll.
  const alert = noticePart("div", {}, noticePart("h2", { id: "title" }, title), noticePart("p", {}, advice));
  const figures = noticePart("dl", {}, noticePart("dt", {}, placeLabel), place, noticePart("dt", {}, waitLabel), wait);
  const card = noticePart("section", { lang: language, part: "card" }, alert, figures);
  alert.setAttribute("role", "alert");
  card.setAttribute("aria-labelledby", "title");
  // A content security policy does not apply to a constructed sheet.
  const root = host.attachShadow({ mode: "open" }), styles = new CSSStyleSheet();
  styles.replaceSync(STYLES);
  root.adoptedStyleSheets = [styles];
  root.append(card);
  return { host, language, place, wait };
}

/** @param {Standing} standing */
function showNotice(standing) {
  const { host, language, place, wait } = (shownNotice ??= buildNotice());
  place.textContent = standing.place.toLocaleString(language);
  wait.textContent = Math.max(1, Math.ceil(standing.wait / 60)).toLocaleString(language, { style: "unit", unit: "minute" });
  // A framework may have replaced the body since the last poll.
  if (!host.isConnected) (document.body ?? document.documentElement).append(host);
}

function hideNotice() {
  shownNotice?.host.remove();
  shownNotice = undefined;
}
