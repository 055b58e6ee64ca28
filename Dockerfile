# The gateway alone, for an engine that runs elsewhere. docs/deployment.md says how to run it.
FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
# `eval` adds what `demur calibrate` needs.
ARG EXTRAS=""
RUN python -m venv --without-pip /opt/demur \
    && pip --python /opt/demur/bin/python install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim
COPY --from=build /opt/demur /opt/demur
ENV PATH=/opt/demur/bin:$PATH DEMUR_HOST=0.0.0.0 DEMUR_PORT=8000
# For the audit record. A new Docker volume that is mounted here takes this owner.
RUN install -d -o 10001 -g 10001 -m 700 /audit
# A demur.toml that is mounted here is read.
WORKDIR /etc/demur
USER 10001:10001
EXPOSE 8000
# http.client, since urllib would send this to a proxy that the environment names.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", "import http.client, os; \
c = http.client.HTTPConnection('127.0.0.1', int(os.environ['DEMUR_PORT'])); \
c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["demur"]
CMD ["serve"]
