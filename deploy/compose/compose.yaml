# One process, with its orders in a volume. See docs/fleet.md.
services:
  dropgate:
    image: dropgate
    build: {context: ../.., dockerfile: Containerfile}
    # DROPGATE_SECRET, DROPGATE_TOKEN and DROPGATE_JWT_SECRET.
    env_file: .env
    ports:
      - 8080:8080
      - 127.0.0.1:9090:9090
    volumes:
      # The folder, since a mounted file does not follow an editor that replaces it.
      - ./config:/etc/dropgate:ro
      - data:/var/lib/dropgate
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits: {nofile: 1048576}
    healthcheck: {test: [CMD, dropgate, status], interval: 10s}
    restart: unless-stopped
    stop_grace_period: 15s

volumes:
  data:
