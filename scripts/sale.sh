# shellcheck shell=bash
# The small sale by which an installation is checked. Define `dropgate`, which runs a command on its configuration.

free_ports() {
  python3 -c '
import socket, sys
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(listener.getsockname()[1] for listener in listeners))' "$1"
}

read -r http admin < <(free_ports 2)

# Turns a shipped configuration into a sale of three units on free ports of loopback.
make_small_sale() {
  as_root sed -i -E -e "s/[0-9.]+:8080$/127.0.0.1:$http/; s/[0-9.]+:9090$/127.0.0.1:$admin/; s/stock: 1000,/stock: 3,/" \
    -e "/^ *challenge:/d" "$1"
}

await_ready() { curl -fs --retry 30 --retry-delay 1 --retry-all-errors -o /dev/null "http://127.0.0.1:$admin/readyz"; }

# Prints the given user's order, or the refusal of their token or purchase.
buy() {
  local product=http://127.0.0.1:$http/drop/sales/launch/products/phone login reply token
  login="Authorization: Bearer $(dropgate jwt "$1")"
  reply=$(curl -sS -X POST -H "$login" "$product/token")
  if token=$(jq -er .token <<<"$reply"); then
    reply=$(curl -sS -X POST -H "$login" -H "X-Drop-Token: $token" "$product/buy")
  fi
  echo "$reply"
}

check_all_paid() {
  dropgate audit launch --json | jq -e '.ok and .products[0].paid == 3' >/dev/null || die "the audit is wrong"
}

# Three buyers win and pay; a fourth is told that it is sold out.
sell_the_stock() {
  local user order
  await_ready
  curl -fsS -o /dev/null "http://127.0.0.1:$admin/"
  curl -fsS -o /dev/null "http://127.0.0.1:$http/drop/dropgate.js"
  for user in 1 2 3; do
    order=$(buy "buyer-$user" | jq -er .order) || die "buyer $user got no order"
    dropgate pay "$order"
  done
  [[ $(buy buyer-4 | jq -r .code) == sold_out ]] || die "the fourth buyer was not told sold_out"
  check_all_paid
}
