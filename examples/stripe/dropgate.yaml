listen: {http: 127.0.0.1:8080}
admin:
  listen: 127.0.0.1:9090
  token: {file: admin.token}
  tokens:
    - {name: shop, secret: {env: DROPGATE_SHOP_TOKEN}, scopes: [checkout]}
secret: {file: secret.key}
origin: ./public

site:
  routes:
    - {path: /api/, origin: "http://127.0.0.1:3000"}

sales:
  - id: launch
    guests: true
    challenge: {kind: pow}
    pay_within: 10m
    checkout: /
    currency: EUR
    products:
      - {id: print, name: Signed print, stock: 1, price: 9000}
      - {id: zine, name: Zine, stock: 50, per_user: 2, price: 1200}
