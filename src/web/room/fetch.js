// Has `fetch` wait in line.

const plainFetch = fetch;

/** @type {typeof fetch} */
const fetchInTurn = async (input, init) => {
  const request = new Request(input, init);
  try {
    for (;;) {
      const attempt = request.clone(), sent = passToSend(request, request.headers.get("Accept"));
      if (sent) attempt.headers.set(PASS_HEADER, sent);
      // It rejects for a call that was aborted while it waited.
      const response = await plainFetch(attempt);
      const body = mayBeWait(response) && (await response.clone().json().catch(() => null));
      const turn = takeReply(request, sent, response, standingIn(body));
      if (!turn) return response;
      await turn;
    }
  } finally {
    endCall(request);
  }
};

globalThis.fetch = fetchInTurn;
