# Stand-ins for the official base images, from Debian's packages, for where no registry is in reach.
# Each has the user, paths, entry point and stop signal of the image that it stands in for.
# stand_ins.py builds them.

FROM toolrelay-stand-in/debian AS python
RUN apt-get update && apt-get install -y --no-install-recommends python3 python3-venv \
    && apt-get clean && ln -s /usr/bin/python3 /usr/local/bin/python
# pip in a build must trust the certificates that the host does, such as a proxy's.
COPY ca-certificates.crt /etc/ssl/host.crt
ENV PIP_CERT=/etc/ssl/host.crt LANG=C.UTF-8

FROM toolrelay-stand-in/debian AS redis
RUN apt-get update && apt-get install -y --no-install-recommends redis-server \
    && apt-get clean && install -d -o redis -g redis /data
# As in redis:8, only the server drops root. Any other command keeps it, with a strict umask.
RUN printf '%s\n' '#!/bin/sh -e' \
    '[ "$1:$(id -u)" != redis-server:0 ] || exec setpriv --reuid redis --regid redis --clear-groups "$@"' \
    'umask 0077' 'exec "$@"' > /entrypoint && chmod +x /entrypoint
ENTRYPOINT ["/entrypoint"]
VOLUME /data
WORKDIR /data
CMD ["redis-server"]

FROM toolrelay-stand-in/debian AS postgres
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-15 \
    && apt-get clean
# As in postgres:18, the data's default folder is not the one of earlier versions.
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/15/docker
RUN printf '%s\n' '#!/bin/sh -e' 'if [ "$(id -u)" = 0 ]; then' \
    'install -d -m 700 -o postgres -g postgres "$PGDATA"' \
    'exec setpriv --reuid postgres --regid postgres --clear-groups "$0" "$@"' 'fi' \
    'if [ ! -s "$PGDATA/PG_VERSION" ]; then' \
    'echo "${POSTGRES_PASSWORD:-$(cat "$POSTGRES_PASSWORD_FILE")}" > /tmp/password' \
    'initdb --username "$POSTGRES_USER" --pwfile /tmp/password --encoding UTF8' \
    'echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"' \
    'echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres' \
    'fi' 'exec "$@"' > /entrypoint && chmod +x /entrypoint
STOPSIGNAL SIGINT
ENTRYPOINT ["/entrypoint"]
CMD ["postgres", "-c", "listen_addresses=*"]

FROM toolrelay-stand-in/debian AS haproxy
RUN apt-get update && apt-get install -y --no-install-recommends haproxy busybox \
    && apt-get clean && ln -s /bin/busybox /usr/local/bin/wget
USER haproxy
STOPSIGNAL SIGUSR1
CMD ["haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"]

FROM toolrelay-stand-in/debian AS prometheus
RUN apt-get update && apt-get install -y --no-install-recommends prometheus busybox \
    && apt-get clean && ln -s /bin/busybox /usr/local/bin/wget \
    && install -d -o nobody /prometheus
USER nobody
VOLUME /prometheus
WORKDIR /prometheus
ENTRYPOINT ["/bin/prometheus"]
