listen: {http: 127.0.0.1:8080}
admin:
  listen: 127.0.0.1:9090
  token: {file: admin.token}
  tokens:
    - {name: shop, secret: {env: DROPGATE_SHOP_TOKEN}, scopes: [checkout]}
secret: {file: secret.key}
origin: http://127.0.0.1:8000

sales:
  - id: launch
    guests: true
    challenge: {kind: pow}
    checkout: /checkout/
    currency: EUR
    products:
      - {id: sneaker, name: Limited sneaker, stock: 1, price: 12900}
      - {id: cap, name: Limited cap, stock: 5, price: 3900}
