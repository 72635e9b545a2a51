listen: {http: 127.0.0.1:8080}
admin:
  listen: 127.0.0.1:9090
  token: {file: admin.token}
  tokens:
    - {name: shop, secret: {env: DROPGATE_SHOP_TOKEN}, scopes: [checkout]}
secret: {file: secret.key}
origin: http://127.0.0.1:8000

auth:
  session: {url: "http://127.0.0.1:8000/whoami", cookie: sessionid}
  user_claim: id

site:
  routes:
    # The sneaker is Oscar's product 1.
    - {path: /basket/add/1/, orders: launch, holders_only: true}
    - {path: /checkout/, orders: launch}

sales:
  - id: launch
    checkout: /checkout/
    currency: EUR
    products:
      - {id: sneaker, name: Limited sneaker, stock: 1, per_user: 1, price: 12900}
