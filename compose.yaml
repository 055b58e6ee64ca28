# vLLM on an NVIDIA GPU, Demur, Open WebUI, Prometheus and Grafana. docs/deployment.md says how to start them.
name: demur

services:
  vllm:
    image: vllm/vllm-openai:v0.32.0
    # MODEL may go on with flags. The shipped adapter fits only the trial model, so it is part of the default.
    command: >-
      ${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct --enable-lora --lora-modules halt=/adapters/halt}
      --port 8000
    environment:
      HF_TOKEN:
      VLLM_NO_USAGE_STATS: "1"
      XDG_CACHE_HOME: /cache # for the weights, and for what vLLM compiles
    volumes:
      - model-cache:/cache
      - ./models/halt:/adapters/halt:ro
    shm_size: 8gb
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - >-
          import http.client; c = http.client.HTTPConnection('127.0.0.1', 8000);
          c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)
      interval: 10s
      start_period: 1h # for the download
    networks: [engine]
    restart: unless-stopped

  demur:
    build: .
    environment:
      DEMUR_API_KEYS: ${GATEWAY_KEY:?set it in .env to the key that clients will send to Demur}
      DEMUR_SHADOW: ${SHADOW:-}
      DEMUR_FALLBACK_KEY: ${FALLBACK_KEY:-} # for deploy/demur.toml's fallback_upstream
    volumes:
      - ./deploy/demur.toml:/etc/demur/demur.toml:ro
    ports: ["127.0.0.1:8000:8000"]
    read_only: true
    tmpfs: [/tmp] # for the sockets between workers, and for putting an .xlsx sheet together
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 25s # longer than `grace`
    depends_on:
      vllm: { condition: service_healthy }
    networks: [engine, chat]
    restart: unless-stopped

  open-webui:
    image: openwebui/open-webui:0.12.4
    environment:
      OPENAI_API_BASE_URL: http://demur:8000/v1
      OPENAI_API_KEY: ${GATEWAY_KEY:?set it in .env to the key that clients will send to Demur}
      WEBUI_SECRET_KEY: ${WEBUI_SECRET_KEY:?set it in .env to a random string, which signs Open WebUI's logins}
      ENABLE_OLLAMA_API: "false"
      # Otherwise every chat offers Open WebUI's own tools, which vLLM refuses without a --tool-call-parser.
      DEFAULT_MODEL_PARAMS: '{"function_calling": "legacy"}'
      # Open WebUI's own prompt for files has an example, which the trial model gives as its answer.
      RAG_TEMPLATE: |
        Answer from these sources. After each fact, put its source's id in square brackets.
        {{CONTEXT}}
    volumes:
      - chats:/app/backend/data
    ports: ["127.0.0.1:3000:8080"]
    healthcheck: # the image has the test
      start_period: 15m # its first start downloads a model and builds its database
    depends_on:
      demur: { condition: service_healthy }
    networks: [chat]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.11.3
    volumes:
      - metrics:/prometheus
      - ./deploy/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/demur/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 1m
    networks: [engine, monitoring]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env to a password for Grafana's user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/demur.json
    volumes:
      - ./deploy/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/demur.yaml:ro
      - ./deploy/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/demur.yaml:ro
      - ./helm/demur/files/dashboard.json:/etc/grafana/dashboards/demur.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3001:3000"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 1m
    depends_on:
      prometheus: { condition: service_healthy }
    networks: [monitoring]
    restart: unless-stopped

# vLLM's replies are unchecked, so it shares a network only with the gateway and Prometheus.
networks:
  engine:
  chat:
  monitoring:

volumes:
  model-cache:
  chats:
  metrics:
  grafana:
