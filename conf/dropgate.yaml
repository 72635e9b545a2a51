# Dropgate's configuration. Every key is described in docs/configuration.md.
# Paths are relative to this file. After an edit:
#   dropgate check -c dropgate.yaml && dropgate reload -c dropgate.yaml
# Lines that start with "#" and no space are settings, ready to be switched on.

listen:
  # Loopback only. To face the public, use "[::]:80" or "0.0.0.0:80".
  http: 127.0.0.1:8080
  #https: {address: "0.0.0.0:443", cert: cert.pem, key: key.pem}
  # Or, in place of cert and key, get a certificate from Let's Encrypt: see docs/certificates.md.
  #   acme: {domains: [shop.example], email: ops@shop.example}
  #redirect: true

# The dashboard, metrics and operator API. Keep this port private.
admin:
  listen: 127.0.0.1:9090
  token: {file: admin.token}

# Your site: a folder, or a URL such as http://127.0.0.1:3000. Every path outside /drop goes there.
# A shop must call POST /checkouts at payment, or anyone can buy through its own basket: see docs/first-drop.md.
origin: ./public

# Settings for the whole site, and for some of its paths: see docs/site.md.
#site:
  #headers: {X-Content-Type-Options: nosniff}
  #routes:
    #- {path: /api/, origin: "http://127.0.0.1:3000"}
    #- {path: /hooks/, room: off}
    #- {path: /sale/, cache: shared}

# Orders are kept in SQLite, in this folder.
data_dir: data

# Several gateways share a Redis and one PostgreSQL or MySQL: see docs/deployment.md.
#redis: redis://127.0.0.1:6379
#ledger: {env: DROPGATE_LEDGER}

# Signs purchase tokens and guests' ids. Any secret may be text, {env: NAME} or {file: PATH}.
secret: {file: secret.key}

# Guests need none of this. To check your shop's login tokens (JWTs), put its own key in jwt.key,
# or replace `secret` with `jwks: URL` or `keys: [public.pem]`. A URL needs `issuer` or `audience`.
auth:
  secret: {file: jwt.key}
  #issuer: https://shop.example
  #audience: shop
  #cookie: session
  # If your shop has session cookies instead, give it a page that says who is signed in: see docs/logins.md.
  #session: {url: "http://127.0.0.1:3000/whoami", host: shop.example, cookie: sessionid}

# Behind a load balancer or CDN, list its networks, or all buyers share its address.
#trusted_proxies: [10.0.0.0/8]

limits:
  ip: 600/min # generous, because a mobile carrier puts many buyers behind one address
  user: 1/5s
  global: 50000/s # purchases that may reach the store

# Tells your shop of each order that is held, paid, expired, cancelled or refunded.
#events:
  #webhook: {url: "https://shop.example/hooks/dropgate", secret: {env: DROPGATE_WEBHOOK_SECRET}}

sales:
  - id: launch
    # Without these two the sale is open at once and never closes.
    #opens: 2027-03-01T20:00:00+08:00
    #closes: 2027-03-01T20:30:00+08:00
    # Or queue, or lottery: see docs/raffle.md and docs/fairness.md.
    mode: first_come
    # Anyone may buy, after their browser has done a moment's work. Without `guests`, buyers must sign in.
    guests: true
    challenge: {kind: pow}
    # An order that is not paid in this time expires, and its units sell again.
    pay_within: 15m
    currency: EUR
    #checkout: /checkout/
    # `stock` is the total, not what is left. `price` is in the currency's smallest unit.
    products:
      - {id: phone, name: Phone, stock: 1000, per_user: 1, price: 49900}
    # A large catalogue goes in a CSV file with the same columns.
    #products_file: products.csv
