# Not run: no image has been built from this file. See docs/scale-out.md.
FROM python:3.14-slim-bookworm

COPY pyproject.toml requirements.lock README.md /src/
COPY infomart_assets /src/infomart_assets
COPY resources /src/resources
COPY sensors /src/sensors
# Dagster's Helm chart needs dagster-k8s in the image of a run. It takes Dagster's own version.
RUN pip install --no-cache-dir --constraint /src/requirements.lock \
        "/src[celery,kafka,s3]" "dagster-k8s>=0.29.27" \
    && useradd --create-home --uid 1000 infomart \
    && install --directory --owner infomart /mart

USER 1000
ENV INFOMART_HOME=/mart
WORKDIR /mart
CMD ["infomart", "--help"]
