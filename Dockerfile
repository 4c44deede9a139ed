FROM python:3.14-slim AS base

# A stage of its own, so that only a change to the dependencies installs torch again.
FROM base AS requirements
COPY pyproject.toml .
RUN python -c "import tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *project['optional-dependencies']['diffusers'], sep='\n')" \
    > /requirements.txt

FROM base
# torch.compile builds its kernels when the run starts.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
COPY --from=requirements /requirements.txt /tmp/
RUN pip install --requirement /tmp/requirements.txt

COPY . /tmp/source
# A new volume takes its folder's mode: like /tmp, these serve whichever user runs the container.
RUN pip install --no-deps /tmp/source \
    && rm -r /tmp/source \
    && useradd --uid 1000 sfbd \
    && install -d -m 1777 /home/sfbd /data /downloads /runs /state \
        /secrets/grafana /secrets/redis /secrets/worker

# torch asks for the user's name, and --user may give an id that has none.
ENV USER=sfbd HOME=/home/sfbd XDG_CACHE_HOME=/downloads PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /home/sfbd
ENTRYPOINT ["sfbd"]
