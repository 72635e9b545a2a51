# Builds the image from source: podman build --tag dropgate .    (or docker build --file Containerfile)
# `make image` supplies the stage `files` itself, with the faster binary of `make release`.
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/setup.sh container \
  && cargo build --release --locked --features kafka \
  && scripts/image-files.sh target/release/dropgate /files

FROM scratch AS files
COPY --from=build /files/ /

FROM scratch
COPY --from=files /root/ /
COPY --from=files --chown=65532:65532 /data/ /var/lib/dropgate/
LABEL org.opencontainers.image.title=dropgate org.opencontainers.image.licenses=Apache-2.0
# The root may be read-only: only /var/lib/dropgate is written.
ENV PATH=/usr/bin SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt SQLITE_TMPDIR=/var/lib/dropgate
USER 65532:65532
WORKDIR /etc/dropgate
EXPOSE 8080 9090
ENTRYPOINT ["/usr/bin/dropgate"]
CMD ["run"]
