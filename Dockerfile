FROM python:3.14-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends tesseract-ocr tesseract-ocr-eng \
    && rm -rf /var/lib/apt/lists/*

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
COPY requirements.txt constraints.txt /tmp/matinee/
# First, or pip would take the default build, which brings several GB of CUDA.
RUN pip install --no-deps --constraint /tmp/matinee/constraints.txt torch torchvision \
    --index-url https://download.pytorch.org/whl/cpu
RUN pip install --constraint /tmp/matinee/constraints.txt --requirement /tmp/matinee/requirements.txt
COPY . /tmp/matinee
RUN pip install --no-deps /tmp/matinee && rm -rf /tmp/matinee

# A new volume takes its owner and mode from these folders.
RUN useradd --uid 1000 --create-home matinee && install -d -o matinee -g matinee -m 700 /data /cache
ENV MATINEE_DATA_DIR=/data MATINEE_CACHE_DIR=/cache HF_HOME=/cache/huggingface PYTHONUNBUFFERED=1
USER 1000
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["matinee"]
CMD ["serve", "--host", "0.0.0.0"]
