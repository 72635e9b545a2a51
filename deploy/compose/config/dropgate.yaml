# Every key is described in docs/configuration.md. After an edit: docker compose exec dropgate dropgate reload
listen:
  http: 0.0.0.0:8080
admin:
  listen: 0.0.0.0:9090
  token: {env: DROPGATE_TOKEN}
#origin: http://shop:3000
data_dir: /var/lib/dropgate
secret: {env: DROPGATE_SECRET}
auth:
  secret: {env: DROPGATE_JWT_SECRET}

sales:
  - id: launch
    currency: EUR
    products:
      - {id: phone, name: Phone, stock: 1000, price: 49900}
