image: registry.example/dropgate:0.4.0
settings:
  origin: http://shop:3000
  # The ingress controller's addresses.
  trusted_proxies: [10.0.0.0/8]
  auth:
    secret: {env: DROPGATE_JWT_SECRET}
gateway:
  secrets:
    DROPGATE_JWT_SECRET: jwt-secret
