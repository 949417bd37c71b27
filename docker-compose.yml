# The hotel stack in containers: the same schema and tools as `scripts/demo stack`.
# Both ports are on loopback only, which is why a fixed password will do.

services:
  db:
    image: postgres:17.6-alpine
    environment:
      POSTGRES_USER: toolbox_user
      POSTGRES_PASSWORD: toolbox_password
      POSTGRES_DB: toolbox_db
    ports:
      - 127.0.0.1:5433:5432
    volumes:
      - ./demo/schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro
    tmpfs:
      - /var/lib/postgresql/data # every start has fresh data
    healthcheck:
      # Over TCP: while the schema loads, the server answers on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=toolbox_user, --dbname=toolbox_db]
      interval: 1s
      retries: 60

  # This image has no shell for a health check. Probe /healthz from outside.
  toolbox:
    image: us-central1-docker.pkg.dev/database-toolbox/toolbox/toolbox:1.15.0
    command:
      - --config=/config/tools.yaml
      - --address=0.0.0.0
      - --port=5001
      - --allowed-hosts=127.0.0.1,localhost
      - --allowed-origins=http://127.0.0.1
      - --disable-version-check
    environment:
      DB_HOST: db
      DB_PORT: "5432"
      DB_NAME: toolbox_db
      DB_USER: toolbox_user
      DB_PASSWORD: toolbox_password
    ports:
      - 127.0.0.1:5001:5001
    volumes:
      - ./demo/tools.yaml:/config/tools.yaml:ro
    depends_on:
      db:
        condition: service_healthy
