apiVersion: v2
name: dropgate
description: Dropgate's gateways and workers, on an existing Redis and PostgreSQL or MySQL
version: 0.1.0
kubeVersion: ">=1.25.0-0"
