# Turns the audit record on, over compose.yaml. docs/deployment.md says how.
services:
  demur:
    build:
      args: { EXTRAS: eval } # for `demur calibrate`
    working_dir: /audit
    environment:
      DEMUR_CONFIG: /etc/demur/demur.toml
      DEMUR_AUDIT: /audit/record
      DEMUR_AUDIT_USER_HEADER: X-OpenWebUI-User-Id
      DEMUR_AUDIT_CHAT_HEADER: X-OpenWebUI-Chat-Id
    volumes:
      - audit:/audit

  open-webui:
    environment:
      ENABLE_FORWARD_USER_INFO_HEADERS: "true"

volumes:
  audit:
