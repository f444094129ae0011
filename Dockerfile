# One image for orchestrators and workers. docs/guides/deploy.md shows how to add your tools to it.

ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS requirements
COPY pyproject.toml .
RUN python -c "import tomllib; \
print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > /requirements.txt

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY --from=requirements /requirements.txt .
COPY constraints.txt /opt/toolrelay/
RUN python -m venv /opt/toolrelay \
    && /opt/toolrelay/bin/pip install -c /opt/toolrelay/constraints.txt -r requirements.txt

FROM build AS package
COPY . .
RUN /opt/toolrelay/bin/pip install --no-deps --root /package .

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --create-home toolrelay \
    && install -d -o toolrelay -g toolrelay /app /data /store
# Two layers, so that a change to toolrelay neither builds nor ships its dependencies again.
COPY --from=build /opt/toolrelay /opt/toolrelay
COPY --from=package /package /
ENV PATH=/opt/toolrelay/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /app
EXPOSE 8000
CMD ["toolrelay", "serve", "--host", "0.0.0.0"]
