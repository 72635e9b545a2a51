sales:
  - id: launch
    currency: EUR
    products:
      - {id: phone, name: Phone, stock: 1000, price: 49900}
