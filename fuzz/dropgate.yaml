# The rules under which the fuzz targets run. The seeds are signed with these keys.
admin: {token: admin-token-for-fuzzing}
secret: token-secret-for-fuzzing-0123456789abcdef
auth:
  secret: jwt-secret-for-fuzzing-0123456789abcdef
  keys: [ed25519.pub]
  audience: shop
  cookie: session
trusted_proxies: [10.0.0.0/8, "fd00::/8"]
