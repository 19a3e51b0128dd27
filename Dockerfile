# The server alone, without torch. docs/deployment.md says how to run it. This recipe has not been built yet.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[serve]" && useradd --create-home --uid 1000 wenlei

USER 1000
ENV NUMBA_CACHE_DIR=/home/wenlei/.cache/numba
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["wenlei"]
CMD ["serve", "/model", "--host", "0.0.0.0"]
