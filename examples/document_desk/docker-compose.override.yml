# Compose adds this to the docker-compose.yml that `toolrelay init` writes.
services:
  worker:
    environment: { DESK_BANK: /data/bank.db }

  worker-ocr:
    # Reading a page takes a whole core, so each worker reads one page at a time.
    command: toolrelay worker reading.py --queues ocr --concurrency 1

  # With a real model, delete the rest.
  clerk:
    build: { context: ., target: tools, args: [PYTHON_IMAGE] }
    command: python clerk.py 0.0.0.0
    init: true

  orchestrator:
    environment: { OPENAI_BASE_URL: "http://clerk:8089/v1" }
